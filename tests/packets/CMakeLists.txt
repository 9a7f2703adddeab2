find_package(rapidcheck REQUIRED)
find_package(ZLIB REQUIRED)

add_executable(packets_test codec_test.cpp protocol_test.cpp test_bench.cpp traffic_test.cpp)
target_link_libraries(packets_test PRIVATE uhca_test_support uhca_client uhca_fabric uhca_packet_engine
                                           rapidcheck ZLIB::ZLIB)


uhca_add_test(NAME packets COMMAND packets_test --gtest_brief=1 --gtest_filter=-traffic.*
              MATRIX chip ENVIRONMENT RC_PARAMS=seed=1)
uhca_add_test(NAME packets_traffic COMMAND packets_test --gtest_filter=traffic.*
              MATRIX chip ways FULL_ONLY tavor BUSY)
