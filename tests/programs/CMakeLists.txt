if(UHCA_SANITIZE)
  return()
endif()

add_executable(programs_test programs_test.cpp)
target_link_libraries(programs_test PRIVATE uhca_test_support)

add_executable(without_process_vm without_process_vm.cpp)
target_link_libraries(without_process_vm PRIVATE seccomp)
target_compile_definitions(programs_test
                           PRIVATE WITHOUT_PROCESS_VM="$<TARGET_FILE:without_process_vm>")
add_dependencies(programs_test without_process_vm)

function(add_program_test suite)
  uhca_add_test(NAME programs_${suite} COMMAND programs_test --gtest_filter=${suite}.*
                LABELS programs BUSY ${ARGN})
endfunction()

add_program_test(device MATRIX chip provider ALWAYS stock)
add_program_test(pingpong MATRIX chip ways provider ALWAYS stock)
add_program_test(perftest MATRIX chip ways provider ALWAYS stock)
add_program_test(pingpong MATRIX path chip provider FULL_ONLY tavor)
add_program_test(perftest MATRIX path chip provider FULL_ONLY tavor)
add_program_test(perftest_options MATRIX chip provider ALWAYS stock)
# perftest times its clock for 0.2 s at each of 23 sizes.
add_program_test(perftest_sizes MATRIX chip FULL_ONLY tavor)
add_program_test(qperf MATRIX chip)
add_program_test(tuned_path MATRIX chip)
add_program_test(confined MATRIX chip FULL_ONLY tavor)
