// A pcap file of InfiniBand packets. libpcap brings eight more libraries with it, so the code is a
// module that only `uhca capture` loads.
#pragma once

#include "fabric/capture_ring.h"

#include <memory>

namespace uhca::tool {

// Failures are std::runtime_error, with a text that is fit to show.
class capture_file {
public:
    capture_file() = default;
    capture_file(const capture_file&) = delete;
    capture_file& operator=(const capture_file&) = delete;
    virtual ~capture_file() = default;

    virtual void write(const fabric::captured_packet& packet) = 0;
    virtual void flush() = 0;
};

// "-" is standard output. Only its owner can read a file or FIFO from then on. A FIFO makes this
// wait for a reader.
using capture_file_opener = std::unique_ptr<capture_file> (*)(const std::string& path);

inline constexpr const char* pcap_module = "libuhca-pcap.so";
inline constexpr const char* pcap_module_symbol = "uhca_open_capture_file"; // holds the opener

} // namespace uhca::tool
