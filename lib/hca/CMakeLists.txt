add_library(uhca_hca STATIC
  completion.cpp delivery.cpp doorbells.cpp fabric_memory.cpp incidents.cpp receive_queue.cpp
  request.cpp responder.cpp ring.cpp send_queue.cpp upkeep.cpp waiting.cpp window.cpp)
target_link_libraries(uhca_hca PUBLIC uhca_ib uhca_memory)

# A message passes through most of these files, and must do so as if through one function.
if(NOT UHCA_SANITIZE)
  target_compile_options(uhca_hca PRIVATE -flto -fno-tree-vectorize)
  target_link_options(uhca_hca INTERFACE -flto=auto)
endif()
