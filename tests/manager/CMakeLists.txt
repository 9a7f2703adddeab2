find_package(rapidcheck REQUIRED)

add_executable(manager_test sa_test.cpp sweep_test.cpp)
target_link_libraries(manager_test PRIVATE uhca_test_support uhca_subnet uhca_asio rapidcheck)
uhca_add_test(NAME manager COMMAND manager_test --gtest_brief=1 NO_FABRIC ENVIRONMENT RC_PARAMS=seed=1)

if(UHCA_SANITIZE)
  return()
endif()

add_executable(manager_programs_test programs_test.cpp)
target_link_libraries(manager_programs_test PRIVATE uhca_test_support)
set(isolated_run ${PROJECT_SOURCE_DIR}/scripts/isolated.sh ${uhca_bin} run --private --
                 $<TARGET_FILE:manager_programs_test>)
uhca_add_test(NAME manager_programs COMMAND ${isolated_run} NO_FABRIC LABELS programs BUSY)
