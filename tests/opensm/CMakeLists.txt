if(UHCA_SANITIZE)
  return()
endif()

add_executable(opensm_test opensm_test.cpp)
target_link_libraries(opensm_test PRIVATE uhca_test_support)

# Each suite starts on a subnet that no manager has touched.
function(add_opensm_test suite)
  uhca_add_test(NAME opensm_${suite} LABELS programs NO_FABRIC ${ARGN}
                COMMAND uhca run --private --sm none --node node0
                        --topology ${CMAKE_CURRENT_SOURCE_DIR}/two_spines.topo
                        -- $<TARGET_FILE:opensm_test> --gtest_filter=${suite}.*)
endfunction()

foreach(suite IN ITEMS bring_up standby partitions rerouting osmtest)
  add_opensm_test(${suite})
endforeach()
