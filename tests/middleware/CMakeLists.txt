find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(rapidcheck REQUIRED)

# Each runs in a network namespace of its own, with known addresses and every port free.
function(add_isolated_test name program filter)
  uhca_add_test(NAME ${name} NO_FABRIC ${ARGN}
                COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolated.sh ${uhca_bin} run --private --
                        $<TARGET_FILE:${program}> --gtest_filter=${filter})
endfunction()

add_executable(address_test address_test.cpp)
target_link_libraries(address_test PRIVATE uhca_test_support uhca_api uhca_ip_address rapidcheck
                                           fmt::fmt nlohmann_json::nlohmann_json)
add_isolated_test(addresses address_test * ENVIRONMENT RC_PARAMS=seed=1)
