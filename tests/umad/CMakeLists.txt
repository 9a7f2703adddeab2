add_executable(umad_test rmpp_test.cpp umad_test.cpp)
target_link_libraries(umad_test PRIVATE uhca_test_support uhca_subnet ibumad)

# Apart, since a holder of issm disturbs the built-in manager, and random Sets ruin the subnet.
uhca_add_test(NAME umad COMMAND umad_test --gtest_brief=1 --gtest_filter=-issm.*:mad_fuzz.*)
uhca_add_test(NAME umad_issm COMMAND umad_test --gtest_filter=issm.*)
uhca_add_test(NAME umad_fuzz COMMAND umad_test --gtest_filter=mad_fuzz.*)
