#include "hca/delivery.h"

#include "hca/responder.h"

namespace uhca::hca {
namespace {

// multicast_position counts the members of all hosts, host by host.
constexpr std::uint32_t positions_per_host = hw::max_multicast_members;

const multicast_group* find_group(const host& on, const envelope& headers) {
    const auto used =
        std::span{on.groups}.first(std::min(on.groups_used.observe(), hw::max_multicast_groups));
    const auto found = std::ranges::find_if(used, [&](const multicast_group& group) {
        return group.lid.observe() == headers.dlid && group.gid == headers.grh.destination;
    });
    return found == used.end() ? nullptr : &*found;
}

bool refuses_as_its_own(const device& dev, host& on, std::uint32_t qpn, const envelope& headers) {
    return qpn == headers.source_qpn && on.qp_at(qpn).blocks_own_multicast &&
           dev.state.lid_owners[static_cast<std::size_t>(headers.slid)].observe().host == on.id;
}

[[gnu::noinline]] outcome deliver_to_group(device& dev, const request& outgoing,
                                           send_progress& progress) {
    const envelope& headers = outgoing.headers;
    if (headers.service != hw::transport::ud || !headers.has_grh ||
        headers.destination_qpn != ib::multicast_qpn) {
        return outcome::silence;
    }
    std::uint32_t& position = progress.multicast_position;
    for (std::uint32_t index = position / positions_per_host;
         index < dev.state.host_count.observe(); position = ++index * positions_per_host) {
        if (dev.state.multicast_groups[index].get() == 0) {
            continue;
        }
        host* on = dev.fabric.find(static_cast<host_id>(index));
        if (on == nullptr) {
            return outcome::busy;
        }
        const multicast_group* group = find_group(*on, headers);
        for (; group != nullptr && position / positions_per_host == index; ++position) {
            const std::uint32_t qpn = group->members[position % positions_per_host].get();
            if (qpn == 0 || refuses_as_its_own(dev, *on, qpn, headers)) {
                continue;
            }
            const std::uint32_t port =
                hw::qp_path::port.of(on->qp_at(qpn).context.primary.port_pkey.load());
            const outcome result = on->port_at(port).active.get()
                                       ? respond(dev, {*on, port, qpn}, outgoing, progress)
                                       : outcome::silence;
            if (result == outcome::busy || result == outcome::no_receive ||
                result == failure(hw::syndrome::local_protection)) {
                return result;
            }
        }
    }
    return outcome::done;
}

} // namespace

outcome deliver(device& dev, const request& outgoing, send_progress& progress) {
    const envelope& headers = outgoing.headers;
    if (ib::is_multicast(headers.dlid)) [[unlikely]] {
        return deliver_to_group(dev, outgoing, progress);
    }
    const port_address owner =
        dev.state.lid_owners[static_cast<std::size_t>(headers.dlid)].observe();
    if (owner.port == 0) {
        return outcome::silence;
    }
    host* on = dev.fabric.find(owner.host);
    if (on == nullptr) {
        return outcome::busy;
    }
    if (!on->port_at(owner.port).active.get()) {
        return outcome::silence;
    }
    const outcome result =
        respond(dev, {*on, owner.port, headers.destination_qpn}, outgoing, progress);
    if (result == outcome::no_receive) {
        progress.rnr_timer = static_cast<std::uint8_t>(hw::qp_context::rnr_timer.of(
            on->qp_at(headers.destination_qpn).context.next_receive.load()));
    }
    return result;
}

bool skip_member(const request& outgoing, send_progress& progress) {
    ++progress.multicast_position;
    return ib::is_multicast(outgoing.headers.dlid);
}

} // namespace uhca::hca
