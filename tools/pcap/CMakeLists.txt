find_package(PkgConfig REQUIRED)
pkg_check_modules(pcap REQUIRED IMPORTED_TARGET libpcap)

add_library(uhca-pcap MODULE pcap_file.cpp)
target_link_libraries(uhca-pcap PRIVATE uhca_packet uhca_text PkgConfig::pcap)
add_dependencies(uhca uhca-pcap)
