# ThreadSanitizer gives every forked child a second thread, so that nothing is ever adopted.
if(UHCA_SANITIZE MATCHES thread)
  return()
endif()

add_executable(promise_tests rig.cpp tracer.cpp
                             invisible_test.cpp memory_calls_test.cpp bytes_test.cpp
                             progress_test.cpp interruption_test.cpp ways_test.cpp)
target_link_libraries(promise_tests PRIVATE uhca_test_support)
# Each file has a size of its own, and the races need tight loops.
set_target_properties(promise_tests PROPERTIES UNITY_BUILD OFF)
target_compile_options(promise_tests PRIVATE -O1)
# A sanitizer's own wrappers lie between ours and the kernel, so that no thread counts as parked.
if(NOT UHCA_SANITIZE)
  target_sources(promise_tests PRIVATE late_adoption_test.cpp)
endif()

# Each test chooses its own ways. Only the steps of delivery differ between the chips.
foreach(group promise1 promise2 promise3 promise4 promise5 ways)
  set(matrix)
  if(group MATCHES "[45]")
    set(matrix MATRIX chip)
  endif()
  uhca_add_test(NAME ${group} COMMAND promise_tests --gtest_filter=${group}_* ${matrix}
                TIMEOUT 3600)
endforeach()
