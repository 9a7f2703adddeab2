#include "fabric/cable/address_exchange.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

namespace uhca::fabric::cable {
namespace {

constexpr std::size_t longest_way = 63; // an SMP goes no further either
static_assert(sizeof(cm::address_entry) == 32);

template <typename Plain>
std::vector<Plain> take(bytes& rest, std::size_t count) {
    if (count == 0) {
        return {};
    }
    if (count > rest.size() / sizeof(Plain)) {
        throw malformed_frame("a table of addresses that is cut short");
    }
    std::vector<Plain> taken(count);
    std::memcpy(static_cast<void*>(taken.data()), rest.data(), count * sizeof(Plain));
    rest = rest.subspan(count * sizeof(Plain));
    return taken;
}

// Leaves out a table for which the frame has no room.
void append(std::vector<std::byte>& body, const address_exchange::table& added) {
    const std::array counts{hw::be32{static_cast<std::uint32_t>(added.way.size())},
                            hw::be32{static_cast<std::uint32_t>(added.entries.size())}};
    const std::size_t before = body.size();
    for (const bytes part : {bytes_of(counts), std::as_bytes(std::span{added.way}),
                             std::as_bytes(std::span{added.entries})}) {
        body.insert(body.end(), part.begin(), part.end());
    }
    if (body.size() > longest_frame_body) {
        body.resize(before);
    }
}

bool has_passed(const address_exchange::table& heard, hw::be64 fabric) {
    return std::ranges::find(heard.way, fabric) != heard.way.end();
}

} // namespace

address_exchange::address_exchange(os::event_loop& loop, cm::address_table& addresses,
                                   hw::be64 own_fabric)
    : _loop(loop), _addresses(addresses), _own_fabric(own_fabric),
      _watch(addresses.watch([this] { tell_soon(); })) {}

std::shared_ptr<address_exchange::neighbour> address_exchange::meet(session& line,
                                                                    hw::be64 fabric) {
    const auto met = _neighbours.insert(_neighbours.end(), neighbour{line, fabric});
    tell_soon();
    return {&*met, [this, met](neighbour* /*gone*/) {
                _neighbours.erase(met);
                tell_soon();
            }};
}

void address_exchange::hear(neighbour& from, bytes body) {
    std::vector<table> heard;
    std::vector<cm::address_entry> all;
    while (!body.empty()) {
        const std::vector<hw::be32> counts = take<hw::be32>(body, 2);
        table next{take<hw::be64>(body, counts[0].value()),
                   take<cm::address_entry>(body, counts[1].value())};
        if (next.way.empty() || next.way.size() > longest_way) {
            throw malformed_frame("a table of addresses with an impossible way");
        }
        if (!has_passed(next, _own_fabric)) {
            all.insert(all.end(), next.entries.begin(), next.entries.end());
            heard.push_back(std::move(next));
        }
    }
    from.heard = std::move(heard);
    from.imported = _addresses.import(all);
    tell_soon();
}

void address_exchange::resume() {
    if (std::exchange(_is_behind, false)) {
        tell_soon();
    }
}

void address_exchange::tell_soon() {
    if (!_next_telling && !_neighbours.empty()) {
        _next_telling = _loop.after({}, [this] {
            _next_telling.reset();
            tell_all();
        });
    }
}

void address_exchange::tell_all() {
    for (neighbour& each : _neighbours) {
        std::vector<std::byte> news = news_for(each.fabric);
        if (news == each.told) {
            continue;
        }
        if (each.line.has_room()) {
            each.line.send({frame_kind::addresses, news});
            each.told = std::move(news);
        } else {
            _is_behind = true;
        }
    }
}

std::vector<std::byte> address_exchange::news_for(hw::be64 fabric) const {
    std::map<std::uint64_t, const table*> shortest; // by owner
    for (const neighbour& each : _neighbours) {
        for (const table& heard : each.heard) {
            if (!has_passed(heard, fabric) && heard.way.size() < longest_way) {
                const table*& best = shortest[heard.way.front().value()];
                best = best == nullptr || heard.way.size() < best->way.size() ? &heard : best;
            }
        }
    }
    std::vector<std::byte> body;
    append(body, {{_own_fabric}, _addresses.exported()});
    for (const auto& [owner, heard] : shortest) {
        table passed_on = *heard;
        passed_on.way.push_back(_own_fabric);
        append(body, passed_on);
    }
    return body;
}

} // namespace uhca::fabric::cable
