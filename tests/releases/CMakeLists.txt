# One build of libibverbs for each layout of its private ABI, beside the system's own.
set(UHCA_RELEASES ${PROJECT_SOURCE_DIR}/build-releases CACHE PATH "Holds a prefix for each rdma-core")
file(STRINGS releases.txt versions)

foreach(version IN LISTS versions)
  string(REGEX MATCH "^[0-9]+" release ${version})
  set(with ${CMAKE_CURRENT_SOURCE_DIR}/with_release.sh ${UHCA_RELEASES}/${version} ${release})
  set(options MATRIX chip FULL_ONLY arbel tavor LABELS programs ENVIRONMENT UHCA_TEST_LONG=0)
  uhca_add_test(NAME release${release}_provider COMMAND ${with} $<TARGET_FILE:provider_tests> ${options})
  uhca_add_test(NAME release${release}_pingpong ${options} BUSY
                COMMAND ${with} ${PROJECT_SOURCE_DIR}/scripts/pair.sh ibv_rc_pingpong -c)
endforeach()

# The newest also runs all of verbs.
uhca_add_test(NAME release${release}_verbs COMMAND ${with} $<TARGET_FILE:verbs_test> --gtest_brief=1
              ${options})
