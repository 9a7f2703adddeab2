find_package(fmt REQUIRED)

add_library(provider_test_support STATIC extended.cpp)
set_target_properties(provider_test_support PROPERTIES UNITY_BUILD OFF)
target_link_libraries(provider_test_support PUBLIC uhca_test_support uhca_hw uhca_provider)

# The mock card rings through a trapped page.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(provider_card_tests card_test.cpp mock_card.cpp referee_test.cpp trap_test.cpp)
  target_link_libraries(provider_card_tests PRIVATE provider_test_support uhca_trap fmt::fmt)
  uhca_add_test(NAME provider_card COMMAND provider_card_tests NO_FABRIC)
endif()

add_executable(provider_tests loading_test.cpp model_test.cpp)
target_link_libraries(provider_tests PRIVATE provider_test_support)
target_compile_definitions(provider_tests PRIVATE EXAMPLE_PROGRAM="$<TARGET_FILE:completion_ports>")
add_dependencies(provider_tests completion_ports)

set(for_any_provider Loading.*:Doorbells.*:Signals.*)
uhca_add_test(NAME provider_loading COMMAND provider_tests --gtest_filter=${for_any_provider}
              MATRIX chip provider ALWAYS trap stock)
uhca_add_test(NAME provider_extensions COMMAND provider_tests --gtest_filter=-${for_any_provider}
              MATRIX chip doorbell ALWAYS trap)

uhca_add_test(NAME pyverbs COMMAND /usr/bin/python3 ${CMAKE_CURRENT_SOURCE_DIR}/pyverbs_suite.py
              LABELS programs MATRIX chip ways doorbell)
