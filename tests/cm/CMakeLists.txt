find_package(rapidcheck REQUIRED)

add_executable(cm_protocol_test protocol_test.cpp)
target_link_libraries(cm_protocol_test PRIVATE uhca_test_support uhca_ib_cm rapidcheck)
uhca_add_test(NAME cm_protocol COMMAND cm_protocol_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT RC_PARAMS=seed=1)

add_executable(rdma_cm_test commands_test.cpp rdma_cm_test.cpp)
target_link_libraries(rdma_cm_test PRIVATE uhca_test_support rdmacm)
# librdmacm's header and the kernel's define the same names.
set_target_properties(rdma_cm_test PROPERTIES UNITY_BUILD OFF)
uhca_add_test(NAME cm_librdmacm COMMAND rdma_cm_test --gtest_brief=1 --gtest_filter=-capture.*
              MATRIX chip FULL_ONLY tavor)
uhca_add_test(NAME cm_capture COMMAND rdma_cm_test --gtest_filter=capture.* LABELS programs)

if(UHCA_SANITIZE)
  return()
endif()

add_executable(cm_programs_test programs_test.cpp)
target_link_libraries(cm_programs_test PRIVATE uhca_test_support)

function(add_cm_programs_test name filter)
  uhca_add_test(NAME cm_${name} COMMAND cm_programs_test --gtest_filter=${filter} LABELS programs
                MATRIX chip FULL_ONLY tavor ${ARGN})
endfunction()

add_cm_programs_test(examples placed/*:addresses.*)
add_cm_programs_test(multicast multicast.*)
add_cm_programs_test(opensm managed_by_opensm.*)
add_cm_programs_test(benchmarks benchmarks.*:qperf.* BUSY)
