add_executable(completion_ports completion_ports.c)
target_link_libraries(completion_ports PRIVATE uhca_provider)

add_executable(failing_request failing_request.c)
target_link_libraries(failing_request PRIVATE uhca_api ibverbs)

set_target_properties(completion_ports failing_request PROPERTIES
  C_STANDARD 11
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
