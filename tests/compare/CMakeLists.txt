if(NOT UHCA_FLOORS)
  return()
endif()

uhca_add_test(NAME compare COMMAND /usr/bin/python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/compare_test.py
              LABELS programs NO_FABRIC BUSY)
