find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx)

add_executable(uhca-floors floors.cpp main.cpp tls.cpp two_processes.cpp ucx_reader.cpp
                           ../payload.cpp)
target_link_libraries(uhca-floors PRIVATE uhca_os CLI11::CLI11 fmt::fmt OpenSSL::SSL PkgConfig::ucx)
set_target_properties(uhca-floors PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(inner_subnet MODULE inner_subnet.cpp)
target_link_libraries(inner_subnet PRIVATE uhca_subnet ibumad)
set_target_properties(inner_subnet PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
