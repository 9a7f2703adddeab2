if(NOT UHCA_POOL)
  return()
endif()

add_executable(pool_tests pool_test.cpp)
target_link_libraries(pool_tests PRIVATE uhca_test_support uhca_pool PkgConfig::dpdk)
uhca_add_test(NAME pool COMMAND pool_tests)
