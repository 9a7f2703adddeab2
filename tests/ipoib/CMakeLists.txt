find_package(fmt REQUIRED)
find_package(rapidcheck REQUIRED)

add_executable(ipoib_packets_test packets_test.cpp)
target_link_libraries(ipoib_packets_test PRIVATE uhca_test_support uhca_ip_packets fmt::fmt
                                                 rapidcheck)
uhca_add_test(NAME ipoib_packets COMMAND ipoib_packets_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT RC_PARAMS=seed=1)

if(NOT UHCA_SANITIZE)
  add_executable(ipoib_link_test link_test.cpp)
  target_link_libraries(ipoib_link_test PRIVATE uhca_test_support)
  target_compile_definitions(ipoib_link_test
                             PRIVATE UHCA_EXCHANGE="${CMAKE_CURRENT_SOURCE_DIR}/exchange.py")
  add_dependencies(ipoib_link_test uhca-ipoib)
  uhca_add_test(NAME ipoib_link COMMAND ipoib_link_test --gtest_brief=1 LABELS programs NO_FABRIC)
endif()
