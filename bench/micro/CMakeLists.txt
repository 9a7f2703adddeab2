find_package(benchmark REQUIRED)

# Benchmarks run in this order, and the control path leaves its live objects behind.
add_executable(uhca-micro data_path.cpp control_path.cpp)
target_link_libraries(uhca-micro PRIVATE benchmark::benchmark_main uhca_test_support)
target_compile_definitions(uhca-micro PRIVATE UHCA_BUILT_COMMAND="$<TARGET_FILE:uhca>")
set_target_properties(uhca-micro PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
