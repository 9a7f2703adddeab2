add_library(uhca_ib INTERFACE)
target_link_libraries(uhca_ib INTERFACE uhca_hw)

# Apart, because the libraries that enter other programs must not carry ISA-L.
find_library(ISAL_LIBRARY isal REQUIRED)
add_library(uhca_packet STATIC packet.cpp)
target_link_libraries(uhca_packet PUBLIC uhca_ib PRIVATE ${ISAL_LIBRARY})
