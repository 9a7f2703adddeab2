find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

add_library(uhca_text STATIC text.cpp)
target_include_directories(uhca_text PUBLIC .)
target_link_libraries(uhca_text PUBLIC uhca_os fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/text\\.cpp$")
add_executable(uhca ${sources})
target_compile_definitions(uhca PRIVATE UHCA_VERSION="${PROJECT_VERSION}")
target_link_libraries(uhca PRIVATE uhca_folder uhca_text CLI11::CLI11 nlohmann_json::nlohmann_json
                                   uhca_packet PkgConfig::pcap)
