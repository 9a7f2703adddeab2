find_package(fmt REQUIRED)

add_library(uhca_folder STATIC ${CMAKE_CURRENT_LIST_DIR}/folder.cpp
                               ${CMAKE_CURRENT_LIST_DIR}/folder_life.cpp)
target_link_libraries(uhca_folder PUBLIC uhca_fabric uhca_os fmt::fmt)
