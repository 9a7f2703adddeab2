find_package(nlohmann_json REQUIRED)

file(GLOB services CONFIGURE_DEPENDS *_service.cpp)
add_library(uhca_fabric STATIC control.cpp daemon.cpp service.cpp status.cpp ${services})
target_link_libraries(uhca_fabric PUBLIC uhca_os uhca_hw
                                  PRIVATE uhca_client uhca_kernel nlohmann_json::nlohmann_json)

include(folder.cmake)
