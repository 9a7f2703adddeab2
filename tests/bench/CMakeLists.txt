find_package(nlohmann_json REQUIRED)

add_library(bench_saboteur MODULE saboteur.cpp)
set_target_properties(bench_saboteur PROPERTIES UHCA_UNSANITIZED ON
                                                LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(bench_test bench_test.cpp ${PROJECT_SOURCE_DIR}/bench/histogram.cpp)
target_include_directories(bench_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_test PRIVATE uhca_test_support nlohmann_json::nlohmann_json)
target_compile_definitions(bench_test PRIVATE SABOTEUR="$<TARGET_FILE:bench_saboteur>")
add_dependencies(bench_test bench_saboteur uhca-bench)

function(add_bench_test suite)
  uhca_add_test(NAME bench_${suite} COMMAND bench_test --gtest_filter=${suite}.* BUSY ${ARGN})
endfunction()

add_bench_test(tools MATRIX chip ways provider)
add_bench_test(options MATRIX chip FULL_ONLY tavor)
add_bench_test(output)
add_bench_test(failures)
add_bench_test(no_fabric NO_FABRIC)
add_bench_test(interop LABELS programs)
if(UHCA_POOL)
  add_bench_test(mempool)
endif()
