find_package(nlohmann_json REQUIRED)

add_subdirectory(cable)

file(GLOB services CONFIGURE_DEPENDS *_service.cpp faults/*.cpp)
add_library(uhca_fabric STATIC address_requests.cpp capture_ring.cpp control.cpp daemon.cpp
                               service.cpp status.cpp ${services})
target_link_libraries(uhca_fabric PUBLIC uhca_ip_address uhca_os uhca_hw
                                  PRIVATE uhca_cable uhca_client uhca_kernel nlohmann_json::nlohmann_json)

include(folder.cmake)
