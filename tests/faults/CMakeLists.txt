find_package(fmt REQUIRED)

add_executable(faults_test capture_test.cpp daemon_death_test.cpp fault_test.cpp incident_test.cpp why_test.cpp)
target_link_libraries(faults_test PRIVATE uhca_test_support uhca_api uhca_hca fmt::fmt)
target_compile_definitions(faults_test PRIVATE UHCA_EXAMPLE="$<TARGET_FILE:failing_request>")
# Optimising the cases would take longer than running them.
target_compile_options(faults_test PRIVATE -O0)
add_dependencies(faults_test failing_request)

uhca_add_test(NAME why COMMAND faults_test --gtest_brief=1 --gtest_filter=why.* MATRIX chip)
uhca_add_test(NAME incidents COMMAND faults_test --gtest_filter=incidents.* NO_FABRIC)
uhca_add_test(NAME daemon_death COMMAND faults_test --gtest_filter=daemon_death.* NO_FABRIC)
uhca_add_test(NAME fault COMMAND faults_test --gtest_filter=fault.* LABELS programs
              MATRIX chip FULL_ONLY tavor)
uhca_add_test(NAME capture COMMAND faults_test --gtest_filter=capture.* LABELS programs)
