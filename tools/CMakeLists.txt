find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(uhca main.cpp commands.cpp environment.cpp launch.cpp status.cpp text.cpp)
target_compile_definitions(uhca PRIVATE UHCA_VERSION="${PROJECT_VERSION}")
target_link_libraries(uhca PRIVATE uhca_folder CLI11::CLI11 nlohmann_json::nlohmann_json)
