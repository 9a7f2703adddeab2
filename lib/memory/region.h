// An entry of a host's key table: a memory region, or a memory window onto one.
//
// The fields change only while the state is not `live` and no thread has the entry pinned. So a
// reader pins the entry, finds it live, and can then rely on them.
#pragma once

#include "hw/chip.h"
#include "memory/claim.h"
#include "memory/tables.h"

namespace uhca::memory {

enum class region_state : std::uint32_t {
    absent,
    live,
    suspended, // its pages are being moved: try again
    closing,   // refuses new requests, while those already accepted finish
    revoked,   // its memory is gone, or it is a window that is not bound
};

// Changes as a whole.
struct alignas(8) region_identity {
    hw::memory_key key;
    region_state state;

    friend bool operator==(region_identity a, region_identity b) {
        return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b);
    }
};

// The values are those of verbs' access flags, but for local_read, which every region has.
enum class right : std::uint8_t {
    local_write = 1,
    remote_write = 2,
    remote_read = 4,
    remote_atomic = 8,
    bind = 16,
    local_read = 32,
};

[[nodiscard]] constexpr bool grants(std::uint32_t rights, right wanted) {
    return (rights & static_cast<std::uint32_t>(wanted)) == static_cast<std::uint32_t>(wanted);
}

struct alignas(128) region {
    cell<region_identity> identity;
    cell<std::uint32_t> id; // unique in the fabric; what a pin names
    cell<std::uint32_t> pd;
    cell<std::uint64_t> iova;
    cell<std::uint64_t> length;
    cell<std::uint64_t> address; // in its owner; for a window, the I/O address in its region
    cell<process_id> owner;
    cell<std::uint8_t> rights;
    cell<bool> is_window;
    cell<bool> protection_lowered; // by mprotect, so that its owner's own stores could fault
    cell<bool> in_shared_mapping;  // other processes may know its bytes at other addresses

    cell<backing_handle> backing;
    cell<std::uint64_t> mapped_begin; // addresses in its owner
    cell<std::uint64_t> mapped_end;
    cell<std::uint64_t> mapped_offset; // of mapped_begin, in the backing

    cell<hw::memory_key> window_target;
    claim_on<claim_kind::word> window_binding;
    // What was learnt of the entry after reading this holds for as long as it stays the same.
    cell<std::uint32_t> changes;

    [[nodiscard]] region_state state() const { return identity.observe().state; }

    // Only one party changes an entry at a time: the daemon, or the holder of window_binding.
    void change(hw::memory_key key, region_state next) {
        identity.publish({key, next});
        changes.publish(changes.get() + 1);
        os::full_fence();
    }
    void change(region_state next) { change(identity.get().key, next); }
};
static_assert(sizeof(region) == 128);

} // namespace uhca::memory
