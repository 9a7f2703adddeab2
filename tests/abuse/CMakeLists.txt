# ThreadSanitizer cannot follow children that are killed at random.
if(UHCA_SANITIZE MATCHES thread)
  return()
endif()

add_executable(abuse_tests storm_test.cpp garbage_test.cpp)
target_link_libraries(abuse_tests PRIVATE uhca_test_support uhca_provider uhca_client)
uhca_add_test(NAME abuse_storm COMMAND abuse_tests --gtest_filter=storm.* MATRIX chip ways
              FULL_ONLY tavor)
set(left_out storm.*)
if(UHCA_SANITIZE)
  # UBSan needs a free descriptor to check a virtual call.
  string(APPEND left_out :exhaustion.of_descriptors*)
endif()
uhca_add_test(NAME abuse_garbage COMMAND abuse_tests --gtest_filter=-${left_out} MATRIX chip)
