add_library(uhca_os STATIC file.cpp message_socket.cpp)
target_include_directories(uhca_os PUBLIC ${PROJECT_SOURCE_DIR}/lib)
