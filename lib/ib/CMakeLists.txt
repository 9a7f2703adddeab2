add_library(uhca_ib INTERFACE)
target_link_libraries(uhca_ib INTERFACE uhca_hw)
