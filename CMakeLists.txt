cmake_minimum_required(VERSION 3.25)
project(uhca VERSION 0.1.0 LANGUAGES C CXX)

option(UHCA_WERROR "Treat compiler warnings as errors" OFF)
option(UHCA_TESTS "Build the tests" ON)
option(UHCA_POOL "Build the buffer pool library, which needs DPDK" ON)
option(UHCA_FLOORS "Build what scripts/compare.sh measures against, which needs UCX" ON)
option(UHCA_MAN "Make man pages, which needs lowdown" OFF)
set(UHCA_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize= (address,undefined or thread)")

include(cmake/conventions.cmake)

add_subdirectory(lib)
add_subdirectory(providers/uhca)
add_subdirectory(tools)
add_subdirectory(bench)
add_subdirectory(examples)

include(cmake/install.cmake)

if(UHCA_FLOORS)
  add_subdirectory(bench/floors)
endif()

if(UHCA_TESTS)
  enable_testing()
  add_subdirectory(bench/micro)
  add_subdirectory(tests)
endif()
