add_executable(cli_test cli_test.cpp)
target_link_libraries(cli_test PRIVATE uhca_test_support)
target_compile_definitions(cli_test PRIVATE UHCA_VERSION="${PROJECT_VERSION}")

uhca_add_test(NAME cli COMMAND cli_test --gtest_filter=-other_user.* NO_FABRIC)
uhca_add_test(NAME cli_other_user COMMAND cli_test --gtest_filter=other_user.* NO_FABRIC KEEP_ROOT)
set_tests_properties(cli_other_user PROPERTIES SKIP_REGULAR_EXPRESSION "only root can be two users")
