#include "driver/kernel/verbs.h"

namespace uhca::driver {
namespace {

struct membership {
    qp_object& qp;
    group_name group;
};

// The two commands have the same layout.
membership read_membership(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_attach_mcast>();
    qp_object& qp = find_object(call.opened.qps, command.qp_handle);
    const ib::lid lid{command.mlid};
    constexpr std::uint8_t multicast_prefix = 0xff;
    constexpr ib::lid permissive_lid{0xffff};
    require(qp.setup.service == hw::transport::ud && command.gid[0] == multicast_prefix &&
            ib::is_multicast(lid) && lid != permissive_lid);
    return {qp, {std::to_array(command.gid), lid}};
}

os::cell<std::uint32_t>* find_member(hca::multicast_group& group, std::uint32_t qpn) {
    auto* const found = std::ranges::find(group.members, qpn, &os::cell<std::uint32_t>::get);
    return found == group.members.end() ? nullptr : found;
}

void count_groups(kernel& core, const host_driver& host) {
    core.engine.state.multicast_groups[static_cast<std::size_t>(host.hca.id)].set(
        static_cast<std::uint32_t>(host.groups.size()));
}

void leave(kernel& core, qp_object& qp, group_name name) {
    host_driver& host = qp.owner.host;
    require(qp.groups.erase(name) != 0);
    const std::uint32_t index = host.groups.at(name);
    hca::multicast_group& group = host.hca.groups[index];
    find_member(group, qp.number)->set(0);
    if (std::ranges::all_of(group.members, [](const auto& member) { return member.get() == 0; })) {
        group.lid.set({});
        host.groups.erase(name);
        host.group_indices.give_back(index);
        count_groups(core, host);
    }
}

} // namespace

void attach_mcast(verbs_call& call) {
    const auto [qp, name] = read_membership(call);
    host_driver& host = call.opened.host;
    if (qp.groups.contains(name)) {
        return;
    }
    if (!host.groups.contains(name)) {
        const std::uint32_t index = host.group_indices.take();
        host.groups.emplace(name, index);
        host.hca.groups[index].gid = std::bit_cast<ib::gid>(name.first);
        host.hca.groups[index].lid.publish(name.second);
        host.hca.groups_used.publish(std::max(host.hca.groups_used.get(), index + 1));
        count_groups(call.core, host);
    }
    os::cell<std::uint32_t>* place = find_member(host.hca.groups[host.groups.at(name)], 0);
    require(place != nullptr, ENOMEM);
    place->set(qp.number);
    qp.groups.insert(name);
}

void detach_mcast(verbs_call& call) {
    const auto [qp, name] = read_membership(call);
    leave(call.core, qp, name);
}

void leave_all_groups(kernel& core, qp_object& qp) {
    while (!qp.groups.empty()) {
        leave(core, qp, *qp.groups.begin());
    }
}

} // namespace uhca::driver
