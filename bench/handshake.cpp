#include "handshake.h"

#include "hw/big_endian.h"
#include "shape.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <fmt/format.h>
#include <sstream>
#include <unistd.h>

namespace uhca::bench {
namespace {

using namespace std::string_view_literals;

// perftest reads the version up to its NUL, so our mark travels behind that.
constexpr std::string_view version = "6.06\0uhca-1\0\0\0\0\0"sv;
static_assert(version.size() == 16);
constexpr double oldest_version = 5.70;
constexpr std::uint32_t largest_cycle = 1 << 21;
constexpr std::size_t options_bytes = 512;

[[noreturn]] void reject(const char* what) {
    throw std::runtime_error(
        fmt::format("the peer sent a malformed {}; it must be perftest or uhca bench, running the "
                    "same tool with the same options",
                    what));
}

std::vector<std::string> split(const std::string& message, char separator) {
    std::istringstream text{message.substr(0, message.find('\0'))};
    std::vector<std::string> parts;
    for (std::string part; std::getline(text, part, separator);) {
        parts.push_back(part);
    }
    return parts;
}

// Hexadecimal fields between colons, and a NUL. The last field is an XRC SRQ's number.
std::string as_text(const qp_address& qp) {
    std::string text = fmt::format("{:04x}:{:04x}:{:06x}:{:06x}:{:08x}:{:016x}:", qp.lid, qp.reads,
                                   qp.qpn, qp.psn, qp.rkey, qp.memory);
    text += qp.gid ? fmt::format("{:02x}:00000000:", fmt::join(*qp.gid, ":")) : "00000000";
    return text + '\0';
}

qp_address from_text(const std::string& message, bool has_gid) {
    const std::vector<std::string> fields = split(message, ':');
    if (message.back() != '\0' || fields.size() != (has_gid ? 23 : 7)) {
        reject("address");
    }
    auto field = fields.begin();
    const auto take = [&](auto& value) {
        const char* end = field->data() + field->size();
        const auto [stop, error] = std::from_chars(field->data(), end, value, 16);
        if (error != std::errc{} || stop != end) {
            reject("address");
        }
        ++field;
    };
    qp_address qp;
    take(qp.lid);
    take(qp.reads);
    take(qp.qpn);
    take(qp.psn);
    take(qp.rkey);
    take(qp.memory);
    if (has_gid) {
        std::ranges::for_each(qp.gid.emplace(), take);
    }
    return qp;
}

// On an RDMA channel perftest sends its own structure, in network byte order.
struct address_record {
    hw::be32 lid;
    hw::be32 reads;
    hw::be32 qpn;
    hw::be32 psn;
    hw::be32 rkey;
    hw::be32 padding;
    hw::be64 memory;
    std::array<std::uint8_t, 24> gid_and_unused;
};
using record_bytes = std::array<char, sizeof(address_record)>;

std::string as_record(const qp_address& qp) {
    const auto bytes = std::bit_cast<record_bytes>(address_record{hw::be32{qp.lid},
                                                                  hw::be32{qp.reads},
                                                                  hw::be32{qp.qpn},
                                                                  hw::be32{qp.psn},
                                                                  hw::be32{qp.rkey},
                                                                  hw::be32{0},
                                                                  hw::be64{qp.memory},
                                                                  {}});
    return {bytes.begin(), bytes.end()};
}

qp_address from_record(const std::string& message) {
    record_bytes bytes{};
    message.copy(bytes.data(), bytes.size());
    const auto record = std::bit_cast<address_record>(bytes);
    return {static_cast<std::uint16_t>(record.lid.value()),
            static_cast<std::uint8_t>(record.reads.value()),
            record.qpn.value(),
            record.psn.value(),
            record.rkey.value(),
            record.memory.value()};
}

// The options on which both ends must agree, in a fixed order.
std::vector<std::string> shared_options(const settings& chosen, bool uses_gid) {
    const auto flag = [](const char* name, bool given) {
        return fmt::format("{}{}", given ? "" : "no ", name);
    };
    const auto value = [&](const char* name, auto given) {
        return given ? fmt::format("{} {}", name, *given) : flag(name, false);
    };
    std::vector<std::string> options{
        chosen.tool,
        fmt::format("-c {}", chosen.connection_name()),
        flag("-a", chosen.all_sizes),
        chosen.all_sizes ? "-a" : fmt::format("-s {}", sizes_of(chosen, 4096).front()),
        chosen.is_timed() ? fmt::format("-D {}", chosen.duration_seconds)
                          : fmt::format("-n {}", chosen.iterations),
        fmt::format("-q {}", chosen.qps),
        flag("-b", chosen.duplex),
        flag("a GID (-x)", uses_gid),
        flag("--verify", chosen.verify)};
    if (chosen.verify) { // these decide where a payload lands
        options.insert(options.end(),
                       {value("-t", chosen.tx_depth), value("-r", chosen.rx_depth),
                        value("-Q", chosen.cq_moderation), fmt::format("-l {}", chosen.post_list),
                        flag("--use-srq", chosen.srq)});
    }
    return options;
}

} // namespace

handshake::handshake(channel socket, const settings& chosen, std::uint32_t mtu, bool uses_gid)
    : _socket(std::move(socket)), _chosen(chosen), _barrier_message(encode({})) {
    exchange_versions();
    if (_peer_is_ours) {
        _socket.speak_freely();
        compare_options(uses_gid);
    } else if (chosen.verify) {
        throw std::runtime_error(
            "--verify needs uhca bench at both ends, and the peer is perftest");
    }

    const auto page = static_cast<std::uint32_t>(getpagesize());
    _cycle = std::max(page, exchange_big_endian(page, chosen.patience()));
    if (_cycle > largest_cycle || !std::has_single_bit(_cycle)) {
        reject("page size");
    }
    exchange_big_endian(cache_line, chosen.patience());

    // The MTU is one digit: 1 for 256 bytes, up to 5 for 4096.
    const auto digit = static_cast<char>('0' + std::countr_zero(mtu / 128));
    const char theirs = _socket.exchange(std::string{digit, '\0'}, chosen.patience()).front();
    if (theirs < '1' || theirs > '5') {
        reject("MTU");
    }
    _mtu = std::min(mtu, 128U << (theirs - '0'));
}

void handshake::exchange_versions() {
    const std::string theirs = _socket.exchange(version, _chosen.patience());
    _peer_is_ours = theirs == version;
    double number = 0;
    std::from_chars(theirs.data(), theirs.data() + theirs.size(), number);
    if (number < oldest_version) {
        reject("or outdated version");
    }
}

void handshake::compare_options(bool uses_gid) {
    const std::vector<std::string> ours = shared_options(_chosen, uses_gid);
    std::string message = fmt::format("{}", fmt::join(ours, "\n"));
    message.resize(options_bytes);
    const auto theirs = split(_socket.exchange(message, _chosen.patience()), '\n');
    const auto [here, there] = std::ranges::mismatch(ours, theirs);
    if (here != ours.end() && there != theirs.end()) {
        throw std::runtime_error(
            fmt::format("the ends differ: this one has {}, and the peer has {}", *here, *there));
    }
    if (ours != theirs) {
        reject("list of options");
    }
}

std::string handshake::encode(const qp_address& qp) const {
    return _socket.is_rdma() ? as_record(qp) : as_text(qp);
}

std::vector<qp_address> handshake::exchange_addresses(std::span<const qp_address> ours) {
    _barrier_message = encode(ours.front());
    std::vector<qp_address> theirs;
    for (const qp_address& qp : ours) {
        const std::string message = _socket.exchange(encode(qp), _chosen.patience());
        theirs.push_back(_socket.is_rdma() ? from_record(message)
                                           : from_text(message, qp.gid.has_value()));
    }
    return theirs;
}

void handshake::barrier() {
    _socket.exchange(_barrier_message, _chosen.patience());
}

void handshake::await_peer() {
    _socket.exchange(_barrier_message, std::nullopt);
}

template <std::unsigned_integral Number>
Number handshake::exchange_big_endian(Number ours, channel::limit patience) {
    std::string message;
    for (int shift = 8 * sizeof(Number) - 8; shift >= 0; shift -= 8) {
        message += static_cast<char>(ours >> shift);
    }
    Number theirs = 0;
    for (const char byte : _socket.exchange(message, patience)) {
        theirs = theirs << 8 | static_cast<unsigned char>(byte);
    }
    return theirs;
}

std::uint64_t handshake::exchange_number(std::uint64_t ours) {

    return exchange_big_endian(ours, _chosen.duplex ? channel::limit{} : _chosen.patience());
}

double handshake::exchange_real(double ours) {
    const auto theirs = std::bit_cast<double>(exchange_number(std::bit_cast<std::uint64_t>(ours)));
    return std::isfinite(theirs) ? theirs : 0;
}

bandwidth_result handshake::exchange_results(const bandwidth_result& ours) {
    const double scale = static_cast<double>(ours.size) / bandwidth_unit(_chosen.gigabits);
    bandwidth_result theirs;
    theirs.size = exchange_number(ours.size);
    theirs.messages = exchange_number(ours.messages);
    // The peer's unit is unknown, but the ratio of its two bandwidths needs none.
    const double peak = exchange_real(ours.peak_rate * scale);
    const double average = exchange_real(ours.rate * scale);
    theirs.rate = exchange_real(ours.rate / 1e6) * 1e6;
    theirs.peak_rate = average > 0 ? theirs.rate * peak / average : 0;
    return theirs;
}

void handshake::say_goodbye() {
    if (_socket.is_rdma()) {
        return;
    }
    try {
        _socket.exchange("done\0"sv, _chosen.patience());
    } catch (const peer_error&) { // NOLINT(bugprone-empty-catch): perftest does not wait for ours
    }
}

} // namespace uhca::bench
