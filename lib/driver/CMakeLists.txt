find_package(fmt REQUIRED)

add_library(uhca_client STATIC client.cpp)
target_compile_definitions(uhca_client PUBLIC UHCA_VERSION="${PROJECT_VERSION}")
target_link_libraries(uhca_client PUBLIC uhca_hca)

# The half that runs in the daemon.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernel/*.cpp)
add_library(uhca_kernel STATIC ${kernel_sources})
target_link_libraries(uhca_kernel PUBLIC uhca_client uhca_cm uhca_event_loop uhca_subnet fmt::fmt)

# The half that runs in the program, where the preload loads it.
include(trap.cmake)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX /allocator.cpp$)
add_library(uhca_runtime MODULE ${runtime_sources})
set_target_properties(uhca_runtime PROPERTIES OUTPUT_NAME uhca-runtime)
target_link_libraries(uhca_runtime PRIVATE uhca_client uhca_trap)
uhca_self_contained(uhca_runtime)
if(NOT UHCA_SANITIZE)
  target_sources(uhca_runtime PRIVATE runtime/allocator.cpp)
  target_link_options(uhca_runtime PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runtime/exports.map)
endif()
