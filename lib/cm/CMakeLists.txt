include(addresses.cmake)
