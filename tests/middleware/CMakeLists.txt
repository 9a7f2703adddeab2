find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(rapidcheck REQUIRED)

# Each runs in a network namespace of its own, with known addresses and every port free.
function(add_isolated_test name program filter)
  uhca_add_test(NAME ${name} NO_FABRIC ${ARGN}
                COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolated.sh sh -c
                        [[exec "$UHCA_BIN" run --private --model "$UHCA_TEST_MODEL" -- "$@"]] sh
                        $<TARGET_FILE:${program}> --gtest_filter=${filter})
endfunction()

add_executable(address_test address_test.cpp)
target_link_libraries(address_test PRIVATE uhca_test_support uhca_api uhca_ip_address rapidcheck
                                           fmt::fmt nlohmann_json::nlohmann_json)
add_isolated_test(addresses address_test * ENVIRONMENT RC_PARAMS=seed=1)

if(UHCA_SANITIZE)
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(open_mpi REQUIRED IMPORTED_TARGET ompi-c)
add_executable(mpi_exchange mpi_exchange.c)
target_link_libraries(mpi_exchange PRIVATE PkgConfig::open_mpi)

find_library(RSPRELOAD rspreload PATH_SUFFIXES rsocket REQUIRED)
add_executable(middleware_test middleware_test.cpp)
target_link_libraries(middleware_test PRIVATE uhca_test_support fmt::fmt)
target_compile_definitions(middleware_test PRIVATE MPI_EXCHANGE="$<TARGET_FILE:mpi_exchange>"
                                                   RSPRELOAD="${RSPRELOAD}")
add_dependencies(middleware_test mpi_exchange)

foreach(suite ucx mpi libfabric fio dapl rsockets)
  add_isolated_test(middleware_${suite} middleware_test ${suite}* LABELS programs BUSY
                    MATRIX chip FULL_ONLY tavor)
endforeach()
