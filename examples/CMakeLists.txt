add_executable(completion_ports completion_ports.c)
target_link_libraries(completion_ports PRIVATE uhca_provider)
set_target_properties(completion_ports PROPERTIES
  C_STANDARD 11
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
