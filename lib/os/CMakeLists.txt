add_library(uhca_os STATIC file.cpp message_socket.cpp)
target_include_directories(uhca_os PUBLIC ${PROJECT_SOURCE_DIR}/lib)

# Apart, because the libraries that enter other programs must not carry Asio.
find_path(ASIO_INCLUDE_DIR asio.hpp REQUIRED)
add_library(uhca_asio INTERFACE)
target_include_directories(uhca_asio SYSTEM INTERFACE ${ASIO_INCLUDE_DIR})
target_compile_definitions(uhca_asio INTERFACE ASIO_DISABLE_THREADS ASIO_DISABLE_CO_AWAIT)
add_library(uhca_event_loop STATIC event_loop.cpp)
target_link_libraries(uhca_event_loop PUBLIC uhca_os PRIVATE uhca_asio)
