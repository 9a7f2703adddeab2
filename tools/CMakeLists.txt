find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(fmt REQUIRED)

add_library(uhca_text STATIC text.cpp)
target_include_directories(uhca_text PUBLIC .)
target_link_libraries(uhca_text PUBLIC uhca_os fmt::fmt)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/text\\.cpp$")
add_executable(uhca ${sources})
target_compile_definitions(uhca PRIVATE UHCA_VERSION="${PROJECT_VERSION}")
target_link_libraries(uhca PRIVATE uhca_cable uhca_folder uhca_text CLI11::CLI11
                                   nlohmann_json::nlohmann_json)

add_subdirectory(pcap)
