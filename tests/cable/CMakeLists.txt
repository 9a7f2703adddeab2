add_executable(cable_test cable_test.cpp)
target_link_libraries(cable_test PRIVATE uhca_test_support uhca_cable)
uhca_add_test(NAME cable COMMAND cable_test --gtest_brief=1)

if(UHCA_SANITIZE)
  return()
endif()

add_executable(cable_programs_test programs_test.cpp)
target_link_libraries(cable_programs_test PRIVATE uhca_test_support)
target_compile_definitions(cable_programs_test PRIVATE MPI_EXCHANGE="$<TARGET_FILE:mpi_exchange>")
add_dependencies(cable_programs_test mpi_exchange)
uhca_add_test(NAME cable_programs COMMAND cable_programs_test NO_FABRIC LABELS programs BUSY)
