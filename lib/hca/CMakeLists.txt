file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(uhca_hca STATIC ${sources})
target_link_libraries(uhca_hca PUBLIC uhca_ib uhca_memory)

# A message passes through most of these files, and must do so as if through one function.
if(NOT UHCA_SANITIZE)
  target_compile_options(uhca_hca PRIVATE -flto -fno-tree-vectorize)
  target_link_options(uhca_hca INTERFACE -flto=auto)
endif()

add_subdirectory(packets)
