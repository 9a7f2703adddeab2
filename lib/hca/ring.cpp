#include "hca/ring.h"

#include "memory/copy_costs.h"

namespace uhca::hca {
namespace {

using entry = payload_ring::entry;

std::uint32_t footprint(std::uint32_t length) {
    constexpr std::uint32_t header = sizeof(entry);
    return (header + length + payload_ring::alignment - 1) & ~(payload_ring::alignment - 1);
}

// For payload_ring::pages. No payload touches more than three.
std::uint64_t pages_of(std::uint64_t address, std::uint32_t length) {
    constexpr unsigned log_page = 12;
    const std::uint64_t first = address >> log_page;
    const std::uint64_t count = ((address + length - 1) >> log_page) - first + 1;
    return std::rotl((std::uint64_t{1} << count) - 1, static_cast<int>(first % 64));
}

std::optional<entry> entry_at(payload_ring& ring, std::uint32_t position) {
    entry found{};
    std::memcpy(&found, bytes_at(ring, position), sizeof(found));
    if (found.position != position || found.length == 0 ||
        found.length > payload_ring::longest_payload) {
        return std::nullopt;
    }
    return found;
}

// Deregistration waits for the ring, so the region is still the one that the sender checked.
bool place(device& dev, const entry& message, const std::byte* payload) {
    host* on = dev.fabric.find(static_cast<host_id>(message.region_id / hw::mpt_table.entries));
    if (on == nullptr) {
        return false;
    }
    const memory::region& region = on->regions[hw::mpt_table.index_of(message.region_id)];
    if (dev.state.memory.process(region.owner.get()).unmapping.observe()) {
        return false;
    }
    if (region.state() == memory::region_state::revoked) {
        return true;
    }
    const memory::span to{dev.reach.direct(region, message.address, message.length), &region,
                          message.address, message.length};
    const memory::span from = memory::span::of(payload, message.length);
    return dev.reach.copy(std::span{&to, 1}, std::span{&from, 1}) !=
           memory::copy_result::out_of_reach;
}

bool conflicts(const entry& message, const ring_conflict& conflict) {
    const os::range target{message.address, message.address + message.length};
    return (conflict.pair != nullptr &&
            message.qp_index == hw::qp_table.index_of(conflict.pair->context.local_qpn.load())) ||
           (conflict.region != nullptr && message.region_id == conflict.region->id.get()) ||
           std::ranges::any_of(conflict.bytes, [target](const memory::span& part) {
               return target.overlaps({part.address, part.address + part.length});
           });
}

bool holds_conflict(payload_ring& ring, std::uint32_t tail, const ring_conflict& conflict) {
    for (std::uint32_t at = ring.head.observe(); is_before(at, tail);) {
        const std::optional<entry> message = entry_at(ring, at);
        if (!message || conflicts(*message, conflict)) {
            return true;
        }
        at += footprint(message->length);
    }
    return false;
}

// A receiver that is polling makes room sooner than a system call would return.
bool wait_for_room(payload_ring& ring, std::uint32_t new_tail) {
    constexpr int spins = 64;
    for (int spin = 0; new_tail - ring.known_head > payload_ring::capacity; ++spin) {
        if (spin == spins) {
            return false;
        }
        os::spin_hint();
        ring.known_head = ring.head.observe();
    }
    return true;
}

} // namespace

[[gnu::noinline]] std::optional<std::uint32_t> defer_payload(device& dev,
                                                             const responder_bearings& at,
                                                             const memory::span& to,
                                                             std::span<const memory::span> from) {
    cq& queue = *at.completions.queue;
    if (queue.ring.get() == ring_id::none || dev.self == process_id::daemon) {
        return std::nullopt;
    }
    payload_ring& ring = dev.state.ring(queue.ring.get());
    const std::uint32_t tail = ring.tail.get();
    const std::uint32_t new_tail = tail + footprint(to.length);
    if (!wait_for_room(ring, new_tail)) {
        return std::nullopt;
    }

    cell<std::uint64_t>& in_use = dev.state.rings_of(queue.owner.get()).in_use;
    if (const std::uint64_t bit = std::uint64_t{1} << ring.bit; (in_use.get() & bit) == 0) {
        in_use.atomic().fetch_or(bit);
        dev.notify(*at.on, queue);
    }

    // Shared memory may have other addresses too.
    ring.pages |=
        to.source->in_shared_mapping.get() ? ~std::uint64_t{0} : pages_of(to.address, to.length);
    const entry header{to.address, tail, to.source->id.get(), static_cast<std::uint16_t>(to.length),
                       at.qp_index};
    std::byte* place = bytes_at(ring, tail);
    std::memcpy(place, &header, sizeof(header));
    const memory::span payload = memory::span::of(place + sizeof(header), to.length);
    if (dev.reach.copy(std::span{&payload, 1}, from) != memory::copy_result::done) {
        return std::nullopt;
    }
    // Below this, the second copy costs too little to count.
    if (constexpr std::uint32_t costly_from = 512; to.length >= costly_from) {
        memory::charge(dev.state.memory.process(queue.owner.get()), to.address, to.length);
    }
    return new_tail;
}

[[gnu::noinline]] bool has_deferred(device& dev, const cq& queue) {
    const payload_ring& ring = dev.state.ring(queue.ring.get()); // the one for `none` stays empty
    return ring.head.get() != ring.tail.get();
}

bool may_overtake(device& dev, const responder_bearings& at, std::uint64_t address,
                  std::uint32_t length) {
    const cq& queue = *at.completions.queue;
    const payload_ring& ring = dev.state.ring(queue.ring.get());
    const std::uint64_t own = queue.ring.get() == ring_id::none ? 0 : std::uint64_t{1} << ring.bit;
    return (at.rings->in_use.observe() & ~own) != 0 ||
           ((ring.pages & pages_of(address, length)) != 0 && has_deferred(dev, queue));
}

bool place_until(device& dev, payload_ring& ring, std::uint32_t position) {
    if (!is_before(ring.head.observe(), position)) {
        return true;
    }
    const held_claim held{ring.placing};
    if (!held) {
        return !is_before(ring.head.observe(), position);
    }
    // An entry that a dead process had half placed is simply placed again.
    for (std::uint32_t head = ring.head.get(); is_before(head, position);) {
        const std::optional<entry> message = entry_at(ring, head);
        if (!message) {
            break; // `position` came from a CQE that its owner has overwritten
        }
        if (!place(dev, *message, bytes_at(ring, head) + sizeof(entry))) {
            return false;
        }
        head += footprint(message->length);
        ring.head.publish(head);
    }
    return true;
}

[[gnu::noinline]] bool empty_rings(device& dev, process_id owner, const ring_conflict& conflict) {
    const ring_set& set = dev.state.rings_of(owner);
    for (std::uint64_t bits = set.in_use.observe(); bits != 0; bits &= bits - 1) {
        payload_ring& ring = dev.state.ring(set.rings[std::countr_zero(bits)].get());
        const std::uint32_t tail = ring.tail.observe();
        if (!place_until(dev, ring, tail) && holds_conflict(ring, tail, conflict)) {
            return false;
        }
    }
    return true;
}

bool tend_ring(device& dev, cq& queue) {
    if (queue.ring.get() == ring_id::none) {
        return false;
    }
    payload_ring& ring = dev.state.ring(queue.ring.get());
    cell<std::uint64_t>& in_use = dev.state.rings_of(queue.owner.get()).in_use;
    const std::uint64_t bit = std::uint64_t{1} << ring.bit;
    if ((in_use.observe() & bit) == 0) {
        return false;
    }
    const std::uint32_t earlier_tail = std::exchange(ring.tail_seen, ring.tail.observe());
    if (!place_until(dev, ring, earlier_tail) || ring.tail_seen != earlier_tail) {
        return true;
    }
    const held_claim held{queue.holder};
    if (!held || ring.tail.get() != earlier_tail) {
        return true;
    }
    in_use.atomic().fetch_and(~bit);
    ring.pages = 0;
    return false;
}

} // namespace uhca::hca
