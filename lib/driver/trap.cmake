add_library(uhca_trap STATIC trapped_uar.cpp trapped_uar_store.cpp)
target_link_libraries(uhca_trap PUBLIC uhca_hw)
