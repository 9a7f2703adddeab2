// Faults that pick packets on a link. The wire carries out what they decide.

#include "driver/kernel/kernel.h"
#include "fabric/faults/fault.h"
#include "hca/incidents.h"
#include "subnet/wire.h"

#include <cfloat>
#include <cmath>
#include <fmt/core.h>
#include <random>

namespace uhca::fabric {
namespace {

using namespace std::chrono_literals;
using seconds = std::chrono::duration<double>;

constexpr seconds longest_delay = 60s;
constexpr double slowest_rate = 1000;

// False for a NaN.
bool is_within(double value, double least, double most) {
    return value >= least && value <= most;
}

void check(const fault_settings& settings) {
    if (!is_within(settings.share, 0, 1)) {
        os::fail(EINVAL, fmt::format("a share lies between 0 and 1; {} does not", settings.share));
    }
    if (settings.kind == fault_kind::delay &&
        !is_within(settings.delay.count(), DBL_MIN, longest_delay.count())) {
        os::fail(EINVAL, fmt::format("a delay is above 0 and at most {} s; {} s is not",
                                     longest_delay.count(), settings.delay.count()));
    }
    if (settings.kind == fault_kind::rate &&
        !is_within(settings.bits_per_second, slowest_rate, DBL_MAX)) {
        os::fail(EINVAL, fmt::format("a rate is at least {} bit/s; {} bit/s is not", slowest_rate,
                                     settings.bits_per_second));
    }
}

std::vector<subnet::port*> ports_named(const subnet::network& network, const std::string& target) {
    subnet::node* whole = network.find_node(target);
    if (whole == nullptr && target.find(':') == std::string::npos) {
        os::fail(ENOENT,
                 fmt::format("there is no node '{}'; name a link as NODE or NODE:PORT", target));
    }
    std::vector<subnet::port*> ports;
    for (subnet::port& end :
         whole != nullptr ? std::span{whole->ports} : std::span{&network.port_named(target), 1}) {
        if (end.peer != nullptr || end.remote) {
            ports.push_back(&end);
        }
    }
    if (ports.empty()) {
        os::fail(ENOLINK, fmt::format("'{}' has no cable; name a port that has one", target));
    }
    return ports;
}

class link_fault final : public fault {
public:
    link_fault(driver::kernel& core, const fault_order& order)
        : _engine(core.engine), _id(static_cast<std::uint64_t>(order.id)),
          _settings(order.settings) {
        check(_settings);
        for (subnet::port* end : ports_named(core.network, order.target)) {
            _filters.push_back(core.wire.add_filter(
                *end, [this, end](bool leaves, std::span<const std::byte> packet,
                                  subnet::link_verdict& verdict) {
                    judge(*end, leaves, packet, verdict);
                }));
        }
    }

    [[nodiscard]] std::string effect() const override {
        constexpr std::array traffic{"packets", "data packets", "management packets"};
        constexpr std::array verbs{"drops", "duplicates", "corrupts", "delays"};
        constexpr double percent = 100;
        const char* packets = traffic.at(static_cast<std::size_t>(_settings.traffic));
        if (_settings.kind == fault_kind::rate) {
            return fmt::format("limits {} to {:g} Mbit/s", packets,
                               _settings.bits_per_second / std::mega::num);
        }
        return fmt::format(
            "{} {:g}% of {}{}, with seed {}", verbs.at(static_cast<std::size_t>(_settings.kind)),
            _settings.share * percent, packets,
            _settings.kind == fault_kind::delay ? fmt::format(" by {:g} ms", _settings.delay / 1ms)
                                                : "",
            _settings.seed);
    }

    [[nodiscard]] std::uint64_t hits() const override { return _hits; }

private:
    // A port's number, its direction, and whether it is management.
    using stream = std::tuple<std::uint8_t, bool, bool>;

    // Each stream has a generator of its own, so that what befalls its packets does not depend on
    // how they interleave with the others'.
    std::uint64_t draw(const stream& of) {
        auto found = _generators.find(of);
        if (found == _generators.end()) {
            const auto [number, leaves, is_management] = of;
            const std::array<std::uint64_t, 6> words{
                _settings.seed, _settings.seed >> 32, static_cast<std::uint64_t>(_settings.kind),
                number,         leaves ? 1U : 0U,     is_management ? 1U : 0U};
            std::seed_seq seed(words.begin(), words.end());
            found = _generators.emplace(of, seed).first;
        }
        return found->second();
    }

    void judge(subnet::port& end, bool leaves, std::span<const std::byte> bytes,
               subnet::link_verdict& verdict) {
        ib::packet packet{};
        if (ib::decode_own(bytes, packet) != ib::packet_fault::none) {
            return;
        }
        const bool is_management = packet.headers.destination_qpn <= ib::general_services_qpn;
        if (_settings.traffic == (is_management ? traffic_kind::data : traffic_kind::management)) {
            return;
        }
        // The standard leaves its distributions to each library, and a seed must mean the same
        // everywhere.
        constexpr int bits = std::numeric_limits<double>::digits;
        const std::uint64_t drawn = draw({end.number, leaves, is_management});
        if (std::ldexp(static_cast<double>(drawn >> (64 - bits)), -bits) < _settings.share &&
            !verdict.drops) {
            ++_hits;
            harm(end, packet.headers, bytes.size(), drawn, verdict);
        }
    }

    // The wire counts what it loses.
    void harm(subnet::port& end, const ib::packet_headers& headers, std::size_t size,
              std::uint64_t drawn, subnet::link_verdict& verdict) const {
        using std::chrono::ceil;
        using std::chrono::nanoseconds;
        const auto say = [&](hca::fate result, hca::cause<2> clause) {
            hca::say_why(_engine, result,
                         {hca::party_at(headers.slid, headers.source_qpn),
                          hca::party_at(headers.dlid, headers.destination_qpn)},
                         clause, _id, end.id);
        };
        switch (_settings.kind) {
        case fault_kind::drop:
            verdict.drops = true;
            say(hca::fate::dropped, "fault {} drops a packet on the link at {}");
            break;
        case fault_kind::corrupt:
            verdict.flipped_bit = drawn % (size * CHAR_BIT);
            say(hca::fate::dropped,
                "fault {} flips a bit of a packet on the link at {}, so that its CRC is wrong");
            break;
        case fault_kind::duplicate:
            verdict.duplicates = true;
            end.wired.count(ib::port_counter::link_error_recoveries, 1);
            say(hca::fate::disturbed, "fault {} duplicates a packet on the link at {}");
            break;
        case fault_kind::delay:
            verdict.delay += ceil<nanoseconds>(_settings.delay);
            end.wired.count(ib::port_counter::transmit_wait, 1);
            say(hca::fate::disturbed, "fault {} delays a packet on the link at {}");
            break;
        default:
            verdict.occupies = std::max(
                verdict.occupies, ceil<nanoseconds>(seconds{static_cast<double>(size * CHAR_BIT) /
                                                            _settings.bits_per_second}));
            end.wired.count(ib::port_counter::transmit_wait, 1);
            say(hca::fate::disturbed, "fault {} holds a packet to its rate on the link at {}");
        }
    }

    hca::device& _engine;
    std::uint64_t _id;
    fault_settings _settings;
    std::uint64_t _hits = 0;
    std::map<stream, std::mt19937_64> _generators;
    std::vector<subnet::subscription> _filters;
};

} // namespace

std::unique_ptr<fault> make_link_fault(driver::kernel& core, const fault_order& order) {
    return std::make_unique<link_fault>(core, order);
}

} // namespace uhca::fabric
