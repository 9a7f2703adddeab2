find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /thread_sanitizer.cpp$)
add_library(uhca_test_support STATIC ${sources})
target_include_directories(uhca_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(uhca_test_support PUBLIC uhca_os ibverbs GTest::gtest_main
                      PRIVATE nlohmann_json::nlohmann_json)
# Not in the archive, from which the linker would not take it: the sanitizer has a weak default.
target_sources(uhca_test_support INTERFACE thread_sanitizer.cpp)
target_compile_options(uhca_test_support PRIVATE -O1) # it fills and compares megabytes
