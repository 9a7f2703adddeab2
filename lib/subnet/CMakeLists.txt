add_library(uhca_subnet STATIC manager.cpp)
target_link_libraries(uhca_subnet PUBLIC uhca_hca)
