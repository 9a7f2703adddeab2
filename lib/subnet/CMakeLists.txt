find_package(fmt REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(uhca_subnet STATIC ${sources})
target_link_libraries(uhca_subnet PUBLIC uhca_event_loop uhca_hca uhca_packet_engine fmt::fmt)
