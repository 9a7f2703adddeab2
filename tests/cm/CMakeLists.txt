find_package(rapidcheck REQUIRED)

add_executable(cm_protocol_test protocol_test.cpp)
target_link_libraries(cm_protocol_test PRIVATE uhca_test_support uhca_ib_cm rapidcheck)
target_compile_options(cm_protocol_test PRIVATE -O0)
uhca_add_test(NAME cm_protocol COMMAND cm_protocol_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT RC_PARAMS=seed=1)
