find_package(rapidcheck REQUIRED)

# The network by itself, with the test as its manager.
add_executable(network_test network_test.cpp)
target_link_libraries(network_test PRIVATE uhca_test_support uhca_subnet rapidcheck)
uhca_add_test(NAME network COMMAND network_test --gtest_brief=1 NO_FABRIC
              ENVIRONMENT RC_PARAMS=seed=1)

# Programs' traffic and ports on a running fabric.
add_executable(subnet_test management_test.cpp migration_test.cpp)
target_link_libraries(subnet_test PRIVATE uhca_test_support uhca_provider ibumad)
uhca_add_test(NAME subnet NO_FABRIC
              COMMAND ${uhca_bin} run --private --topology ${CMAKE_CURRENT_SOURCE_DIR}/two_switches.net
                      --node near -- $<TARGET_FILE:subnet_test> --gtest_brief=1)
