if(UHCA_SANITIZE)
  return()
endif()

add_executable(diags_test diags_test.cpp)
target_link_libraries(diags_test PRIVATE uhca_test_support uhca_subnet)
target_compile_definitions(diags_test
                           PRIVATE UHCA_EXAMPLES="${PROJECT_SOURCE_DIR}/examples/topologies")
uhca_add_test(NAME diags COMMAND diags_test --gtest_brief=1 LABELS programs NO_FABRIC)
