find_package(OpenSSL 3 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(uhca_cable STATIC ${sources})
target_link_libraries(uhca_cable PUBLIC uhca_subnet uhca_addresses PRIVATE uhca_asio OpenSSL::SSL)
