find_package(nlohmann_json REQUIRED)

add_library(uhca_test_support STATIC command.cpp expect.cpp network.cpp peer.cpp process.cpp settings.cpp
                                     status.cpp verbs.cpp)
target_include_directories(uhca_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(uhca_test_support PUBLIC uhca_os ibverbs GTest::gtest_main
                      PRIVATE nlohmann_json::nlohmann_json)
# Not in the archive, from which the linker would not take it: the sanitizer has a weak default.
target_sources(uhca_test_support INTERFACE thread_sanitizer.cpp)
