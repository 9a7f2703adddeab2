# libuhca.so, through which people's programs ask things of the fabric's daemon.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(uhca_api SHARED ${sources})
target_include_directories(uhca_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(uhca_api PRIVATE uhca_fabric)
target_link_options(uhca_api PRIVATE LINKER:--as-needed)
set_target_properties(uhca_api PROPERTIES OUTPUT_NAME uhca)
uhca_self_contained(uhca_api)
