find_package(rapidcheck REQUIRED)

add_executable(topology_test event_log_test.cpp file_test.cpp)
target_link_libraries(topology_test PRIVATE uhca_test_support uhca_subnet rapidcheck)
target_compile_definitions(topology_test
                           PRIVATE UHCA_EXAMPLES="${PROJECT_SOURCE_DIR}/examples/topologies")
uhca_add_test(NAME topology COMMAND topology_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")
