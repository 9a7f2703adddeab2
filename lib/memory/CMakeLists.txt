add_library(uhca_memory STATIC
  # Reaching other processes
  claim.cpp reach.cpp unmap_watch.cpp views.cpp worker.cpp
  # Offering this one
  address_map.cpp adoption_rules.cpp arena.cpp late_adoption.cpp queue_heap.cpp registry.cpp
  scars.cpp shares.cpp standstill.cpp)
target_link_libraries(uhca_memory PUBLIC uhca_hw uhca_os ${CMAKE_DL_LIBS})
