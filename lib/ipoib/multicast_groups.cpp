// A sender is a full member too, as in Linux, and merely does not attach its QP. The group of a
// send-only member can be deleted and its MLID reused without a word to that member.

#include "ipoib/multicast_groups.h"

#include <bit>

namespace uhca::ipoib {
namespace {

constexpr std::size_t most_groups_for_sending = 256;
constexpr std::chrono::seconds idle_time{30};

} // namespace

daemon_session::member_query membership_of(const ib::gid& group, std::uint16_t pkey) {
    using record = ib::sa::member_record;
    return daemon_session::member_query{}
        .with(record::mgid, group)
        .with(record::pkey, pkey)
        .with(record::join_state, ib::sa::join::full_member);
}

multicast_groups::key multicast_groups::key_of(const ip_address& address) const {
    return std::bit_cast<key>(group_of(address, _pkey));
}

void multicast_groups::listen_to(const std::set<ip_address>& addresses) {
    std::set<key> wanted;
    for (const ip_address& address : addresses) {
        wanted.insert(key_of(address));
    }
    std::erase_if(_groups, [&](const auto& entry) {
        return entry.second.is_listened_to && !wanted.contains(entry.first);
    });
    for (const key& id : wanted) {
        const auto [found, is_new] = _groups.try_emplace(id);
        group& heard = found->second;
        heard.is_listened_to = true;
        heard.expiry.reset();
        if (is_new) {
            join(id, heard);
        }
        attach(heard);
    }
}

void multicast_groups::send(const ip_address& address, const frame& outgoing) {
    const key id = key_of(address);
    auto found = _groups.find(id);
    if (found == _groups.end()) {
        const auto is_for_sending = [](const auto& entry) { return !entry.second.is_listened_to; };
        if (std::cmp_equal(std::ranges::count_if(_groups, is_for_sending),
                           most_groups_for_sending)) {
            _groups.erase(std::ranges::find_if(_groups, is_for_sending));
        }
        found = _groups.try_emplace(id).first;
        join(id, found->second);
        expire_when_idle(id, found->second);
    }
    group& to = found->second;
    to.was_used = true;
    if (to.way) {
        _port.send(to.way, ib::multicast_qpn, outgoing);
    } else {
        to.waiting.add(outgoing);
    }
}

void multicast_groups::join(const key& id, group& wanted) {
    wanted.membership = _daemon.join_like_broadcast(
        membership_of(std::bit_cast<ib::gid>(id), _pkey), _pkey,
        [this, id, &wanted](const fabric::ipoib_outcome& outcome) { settle(id, wanted, outcome); });
}

void multicast_groups::settle(const key& id, group& asked, const fabric::ipoib_outcome& outcome) {
    const std::vector<kept_frame> waiting = asked.waiting.take();
    asked.attachment.reset();
    asked.way.reset();
    asked.record.reset();
    if (outcome.error != 0) {
        asked.retry = _loop.after(asked.delay.next(), [this, id, &asked] { join(id, asked); });
        return;
    }
    asked.retry.reset();
    asked.delay = {};
    asked.record = outcome.group;
    asked.way = _port.way_to(outcome.group);
    attach(asked);
    for (const kept_frame& each : waiting) {
        _port.send(asked.way, ib::multicast_qpn, each.view());
    }
}

void multicast_groups::attach(group& joined) {
    if (joined.is_listened_to && joined.record && !joined.attachment) {
        try {
            joined.attachment = _port.attach(*joined.record);
        } catch (const std::system_error& refusal) { // the card is full, but the rest still works
            _daemon.note(refusal.what());
        }
    }
}

void multicast_groups::expire_when_idle(const key& id, group& unheard) {
    unheard.was_used = false;
    unheard.expiry = _loop.after(idle_time, [this, id, &unheard] {
        if (unheard.was_used) {
            expire_when_idle(id, unheard);
        } else {
            _groups.erase(id);
        }
    });
}

} // namespace uhca::ipoib
