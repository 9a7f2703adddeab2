#include "support/counters.h"

#include "support/command.h"

#include <sstream>
#include <stdexcept>

namespace uhca::test {
namespace {

// The sum of the files that a pattern of the shell's matches.
std::uint64_t sum_of(const std::string& ports, const std::string& name, const std::string& host) {
    arguments words{"sh", "-c", "cat /sys/class/infiniband/mthca0/ports/$0/counters/$1", ports,
                    name};
    if (!host.empty()) {
        words.insert(words.begin(), {"env", "UHCA_NODE=" + host});
    }
    const outcome read = run(words);
    if (read.status != 0) {
        throw std::runtime_error("cannot read the counter " + name + ": " + read.err);
    }
    std::istringstream lines{read.out};
    std::uint64_t sum = 0;
    for (std::uint64_t value = 0; lines >> value;) {
        sum += value;
    }
    return sum;
}

} // namespace

std::uint64_t port_counter(const std::string& name, int port, const std::string& host) {
    return sum_of(std::to_string(port), name, host);
}

port_traffic traffic_of(const std::string& host) {
    constexpr std::uint64_t word_bytes = 4;
    return {word_bytes * sum_of("*", "port_xmit_data", host),
            word_bytes * sum_of("*", "port_rcv_data", host)};
}

} // namespace uhca::test
