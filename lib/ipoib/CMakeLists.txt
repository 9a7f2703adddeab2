add_library(uhca_ip_packets STATIC discovery.cpp ip_packet.cpp offload.cpp)
target_link_libraries(uhca_ip_packets PUBLIC uhca_ib uhca_ip_address)

add_executable(uhca-ipoib daemon_session.cpp datagram_port.cpp link_state.cpp link_traffic.cpp
                          main.cpp multicast_groups.cpp neighbours.cpp tun_interface.cpp)
set_target_properties(uhca-ipoib PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_link_libraries(uhca-ipoib PRIVATE uhca_ip_packets uhca_addresses uhca_fabric uhca_text
                                         ibverbs PkgConfig::libnl_route)
