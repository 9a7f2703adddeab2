#include "subnet/manager/chart.h"

#include <fmt/core.h>

namespace uhca::subnet::sm {

std::string station::name() const {
    const std::string text{description.begin(), std::ranges::find(description, 0)};
    return fmt::format("{} (0x{:016x})", text, guid);
}

station* chart::find(std::uint64_t guid) const {
    const auto found = _by_guid.find(guid);
    return found != _by_guid.end() ? found->second : nullptr;
}

station* chart::find(ib::lid lid) const {
    const auto index = static_cast<std::size_t>(lid);
    return index < _by_lid.size() ? _by_lid[index] : nullptr;
}

station* chart::find(const ib::gid& gid) const {
    station* found = find(std::uint64_t{gid[2].value()} << 32 | gid[3].value());
    return found != nullptr && found->gid() == gid ? found : nullptr;
}

station& chart::add(const ib::smp_data& node_info) {
    station& added = _stations.emplace_back();
    added.guid = ib::node_info::port_guid.of(node_info);
    added.is_switch = ib::node_info::type.of(node_info) == ib::node_type::switch_node;
    added.node_info = node_info;
    added.ports.resize(added.is_switch ? ib::node_info::port_count.of(node_info) + 1 : 1);
    _by_guid[added.guid] = &added;
    return added;
}

bool chart::remove_unreached(std::uint64_t sweep) {
    const auto is_gone = [sweep](const station& each) { return each.reached_in != sweep; };
    for (station& each : _stations) {
        if (is_gone(each)) {
            std::ranges::for_each(each.ports, unlink);
            _by_guid.erase(each.guid);
            if (each.lid != ib::lid{}) {
                _by_lid[static_cast<std::size_t>(each.lid)] = nullptr;
            }
        }
    }
    return _stations.remove_if(is_gone) != 0;
}

void chart::clear() {
    _stations.clear();
    _by_guid.clear();
    _by_lid.clear();
}

void chart::assign_if_free(station& owner, ib::lid lid) {
    if (owner.lid != ib::lid{} || lid == ib::lid{} || is_multicast(lid) || find(lid) != nullptr) {
        return;
    }
    const auto index = static_cast<std::size_t>(lid);
    _by_lid.resize(std::max(_by_lid.size(), index + 1));
    _by_lid[index] = &owner;
    owner.lid = lid;

    if (const auto own = _last_lid.extract(owner.guid)) {
        _last_owner.erase(own.mapped());
    }
    if (const auto other = _last_owner.extract(lid)) {
        _last_lid.erase(other.mapped());
    }
    _last_lid[owner.guid] = lid;
    _last_owner[lid] = owner.guid;
}

bool chart::assign_lids() {
    std::vector<station*> waiting;
    for (station& each : _stations) {
        if (each.lid == ib::lid{}) {
            waiting.push_back(&each);
        }
    }
    // True once all have one.
    const auto offer = [&](auto lid_for) {
        for (station* each : waiting) {
            assign_if_free(*each, lid_for(*each));
        }
        std::erase_if(waiting, [](const station* each) { return each->lid != ib::lid{}; });
        return waiting.empty();
    };
    const auto held = [](const station& each) { return ib::port_info::base_lid.of(each.info()); };
    const auto last = [this](const station& each) {
        const auto found = _last_lid.find(each.guid);
        return found != _last_lid.end() ? found->second : ib::lid{};
    };
    const auto lowest = [](auto is_taken) {
        return [is_taken, next = ib::lid{1}](const station& /*each*/) mutable {
            while (!is_multicast(next) && is_taken(next)) {
                next = static_cast<ib::lid>(static_cast<unsigned>(next) + 1);
            }
            return next;
        };
    };
    // Where two hold the same LID, it stays with the one that had it from this manager.
    return offer([&](const station& each) {
               return held(each) == last(each) ? held(each) : ib::lid{};
           }) ||
           offer(held) || offer(last) ||
           offer(lowest([this](ib::lid lid) { return _last_owner.contains(lid); })) ||
           offer(lowest([this](ib::lid lid) { return find(lid) != nullptr; }));
}

void link(station& one, std::uint8_t one_index, station& other, std::uint8_t other_index) {
    charted_port& near = one.ports[one_index];
    charted_port& far = other.ports[other_index];
    unlink(near);
    unlink(far);
    near.peer = &other;
    near.peer_index = other_index;
    far.peer = &one;
    far.peer_index = one_index;
}

void unlink(charted_port& end) {
    if (end.peer != nullptr) {
        end.far_end().peer = nullptr;
        end.peer = nullptr;
    }
}

} // namespace uhca::subnet::sm
