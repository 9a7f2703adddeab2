find_package(fmt REQUIRED)

add_library(provider_test_support STATIC extended.cpp)
target_link_libraries(provider_test_support PUBLIC uhca_test_support uhca_hw uhca_provider)

# The mock card rings through a trapped page.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_executable(provider_card_tests card_test.cpp mock_card.cpp referee_test.cpp trap_test.cpp)
  target_link_libraries(provider_card_tests PRIVATE provider_test_support uhca_trap fmt::fmt)
  uhca_add_test(NAME provider.card COMMAND provider_card_tests NO_FABRIC)
endif()
