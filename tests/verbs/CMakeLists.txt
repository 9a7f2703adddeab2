add_executable(verbs_test cq_test.cpp datagram_test.cpp device_test.cpp failure_test.cpp
                          fixtures.cpp memory_test.cpp posting_test.cpp qp_test.cpp
                          repetition_test.cpp srq_test.cpp transfer_test.cpp walk_script.cpp
                          walk_test.cpp)
target_link_libraries(verbs_test PRIVATE uhca_test_support)

uhca_add_test(NAME verbs COMMAND verbs_test --gtest_brief=1 --gtest_filter=-random_walk.*
              MATRIX chip ways provider)
# The walk has both chips in it already, and is quick enough to try every provider each time.
uhca_add_test(NAME walk COMMAND verbs_test --gtest_filter=random_walk.*
              MATRIX ways provider ALWAYS trap stock)

uhca_add_test(NAME verbs COMMAND verbs_test --gtest_brief=1
              MATRIX path chip ways provider FULL_ONLY tavor)
