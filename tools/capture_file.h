// A pcap file of InfiniBand packets. Each is wrapped in an ERF record, which is how Wireshark takes
// them.
#pragma once

#include "fabric/capture_ring.h"

#include <memory>

struct pcap_dumper;

namespace uhca::tool {

// Failures are std::runtime_error, with a text that is fit to show.
class capture_file {
public:
    // "-" is standard output. Only its owner can read a file or FIFO from then on. A FIFO makes
    // this wait for a reader.
    explicit capture_file(const std::string& path);

    void write(const fabric::captured_packet& packet);
    void flush();

private:
    void check() const;

    std::string _name;
    std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> _dumper;
    std::vector<std::byte> _record;
    std::uint64_t _lost = 0;
};

} // namespace uhca::tool
