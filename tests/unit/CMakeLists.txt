find_package(rapidcheck REQUIRED)

add_executable(unit_test memory_test.cpp qp_context_test.cpp ring_test.cpp)
target_link_libraries(unit_test PRIVATE uhca_test_support uhca_kernel rapidcheck)
uhca_add_test(NAME unit COMMAND unit_test --gtest_brief=1 MATRIX chip
              ENVIRONMENT RC_PARAMS=seed=1)
