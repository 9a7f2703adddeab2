// The SMA's traps, and the M_Key check that causes one of them.

#include "subnet/agents.h"

namespace uhca::subnet {
namespace {

namespace info = ib::port_info;
namespace notice = ib::notice;

// A manager that stays silent for all of them learns of the change at its next sweep.
constexpr unsigned trap_tries = 5;
constexpr std::chrono::milliseconds first_trap_interval{250};

notice::urgency urgency_of(notice::trap number) {
    switch (number) {
    case notice::trap::link_state_changed:
        return notice::urgency::urgent;
    case notice::trap::bad_management_key:
        return notice::urgency::security;
    default:
        return notice::urgency::informational;
    }
}

void send_trap(network& subnet, port& end, pending_trap& trap) {
    ib::smp_header::management_key.set(trap.mad, info::management_key.of(end.info));
    subnet.send(end, management_datagram::to(end.sm_lid(), trap.mad));
    trap.next_try.reset();
    if (++trap.tries < trap_tries) {
        trap.next_try = subnet.loop().after(first_trap_interval * (1 << (trap.tries - 1)),
                                            [&] { send_trap(subnet, end, trap); });
    }
}

// Lets a new manager in when the one that knew the key has gone.
void start_key_lease(network& subnet, port& end) {
    const std::chrono::seconds lease{info::key_lease_seconds.of(end.info)};
    if (lease.count() != 0 && !end.agent().key_lease) {
        end.agent().key_lease = subnet.loop().after(lease, [&end] {
            info::key_protection.set(end.info, 0);
            end.agent().key_lease.reset();
        });
    }
}

} // namespace

void raise_trap(network& subnet, port& end, notice::trap number, ib::smp_data details) {
    if (end.sm_lid() == ib::lid{} || end.lid() == ib::lid{}) {
        return;
    }
    notice::is_generic.set(details, true);
    notice::type.set(details, urgency_of(number));
    notice::producer.set(details, end.owner.type);
    notice::number.set(details, number);
    notice::issuer.set(details, end.lid());

    pending_trap& trap = end.agent().traps[number];
    trap = {ib::make_mad(ib::mad_class::subnet_lid_routed, ib::smp_class_version,
                         ib::mad_method::trap, ib::mad_attribute::notice),
            0, nullptr};
    ib::mad_header::transaction.set(trap.mad, ++end.agent().traps_raised);
    std::ranges::copy(details, trap.mad.payload().begin());
    send_trap(subnet, end, trap);
}

void repress_trap(port& end, const ib::mad& repress) {
    std::erase_if(end.agent().traps, [&repress](const auto& pending) {
        return pending.second.mad.transaction() == repress.transaction();
    });
}

bool passes_key_check(network& subnet, port& end, const management_datagram& request) {
    constexpr unsigned protects_reading = 2;
    const std::uint64_t key = info::management_key.of(end.info);
    if (key == 0) {
        return true;
    }
    const std::uint64_t offered = ib::smp_header::management_key.of(request.mad);
    if (offered == key) {
        end.agent().key_lease.reset();
        return true;
    }
    if (request.mad.method() == ib::mad_method::get &&
        info::key_protection.of(end.info) < protects_reading) {
        return true;
    }
    add_violations(end, info::key_violations);
    start_key_lease(subnet, end);
    // A trap about a repress would be repressed with the same key, without end.
    if (request.mad.method() != ib::mad_method::trap_repress) {
        ib::smp_data details{};
        notice::port_lid.set(details, request.slid);
        notice::refused_method.set(details, request.mad.method());
        notice::refused_attribute.set(details, request.mad.attribute());
        notice::refused_modifier.set(details, request.mad.modifier());
        notice::refused_management_key.set(details, offered);
        raise_trap(subnet, end, notice::trap::bad_management_key, details);
    }
    return false;
}

} // namespace uhca::subnet
