find_package(PkgConfig REQUIRED)
pkg_check_modules(libnl_route REQUIRED IMPORTED_TARGET GLOBAL libnl-route-3.0)

add_library(uhca_ip_address STATIC ${CMAKE_CURRENT_LIST_DIR}/ip_address.cpp)
target_link_libraries(uhca_ip_address PUBLIC uhca_os)

add_library(uhca_addresses STATIC ${CMAKE_CURRENT_LIST_DIR}/addresses.cpp
                                  ${CMAKE_CURRENT_LIST_DIR}/network_watch.cpp)
target_link_libraries(uhca_addresses PUBLIC uhca_ip_address uhca_hca uhca_event_loop
                                     PRIVATE PkgConfig::libnl_route)
