include(addresses.cmake)

# The InfiniBand CM, which knows its HCA only as a cm::adapter.
add_library(uhca_ib_cm STATIC adapter.cpp communication_manager.cpp connection.cpp
                              connection_paths.cpp messages.cpp service_lookup.cpp)
target_link_libraries(uhca_ib_cm PUBLIC uhca_os)

# Connections by address, on top of it.
add_library(uhca_cm STATIC identifier_addresses.cpp identifier_connections.cpp
                           identifier_multicast.cpp identifier_routes.cpp port_table.cpp
                           qp_settings.cpp socket_address.cpp station.cpp waiting_room.cpp)
target_link_libraries(uhca_cm PUBLIC uhca_ib_cm uhca_addresses uhca_subnet)
