find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(dpdk REQUIRED IMPORTED_TARGET GLOBAL libdpdk)

add_library(uhca_pool SHARED buffer_file.cpp eal.cpp pool.cpp)
target_include_directories(uhca_pool PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(uhca_pool PUBLIC ibverbs PRIVATE uhca_os PkgConfig::dpdk fmt::fmt-header-only)
set_target_properties(uhca_pool PROPERTIES OUTPUT_NAME uhca-pool)
uhca_self_contained(uhca_pool)
