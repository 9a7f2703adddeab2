if(UHCA_SANITIZE)
  return()
endif()

# Each case builds what it needs, as a user would.
foreach(case installed debugger valgrind sanitizers unreachable sandboxes small_folders doctor completion)
  uhca_add_test(NAME systems_${case} NO_FABRIC LABELS programs
                COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/systems_test.sh ${case} ${PROJECT_BINARY_DIR})
endforeach()
