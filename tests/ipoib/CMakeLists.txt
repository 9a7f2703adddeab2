find_package(fmt REQUIRED)
find_package(rapidcheck REQUIRED)

add_executable(ipoib_packets_test packets_test.cpp)
target_link_libraries(ipoib_packets_test PRIVATE uhca_test_support uhca_ip_packets fmt::fmt
                                                 rapidcheck)
target_compile_options(ipoib_packets_test PRIVATE -O0)
uhca_add_test(NAME ipoib_packets COMMAND ipoib_packets_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT RC_PARAMS=seed=1)
