add_library(uhca_hw INTERFACE)
target_include_directories(uhca_hw INTERFACE ${PROJECT_SOURCE_DIR}/lib)
