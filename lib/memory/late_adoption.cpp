// Adoption of a region that is already in use, in a process with threads or with a registration
// cache. It costs milliseconds there, and such programs register much that they use only once. So a
// region is adopted when its copies through the kernel have cost as much as adopting it would.

#include "memory/adoption_rules.h"
#include "memory/registry.h"
#include "memory/standstill.h"
#include "os/at_scope_end.h"

namespace uhca::memory {
namespace {

using namespace std::chrono_literals;

// Bounds the pause of the poll that adopts, and of the parked threads, to about a tenth of a
// second.
constexpr std::uint64_t largest_region = 256U << 20;
// Each attempt doubles the price of the next, up to this many times.
constexpr unsigned most_doublings = 6;

// Reading the address map twice, and moving each byte in and later out.
std::chrono::nanoseconds price_of(os::range bytes) {
    return 3ms + std::chrono::nanoseconds{bytes.size() / 2};
}

bool may_pass(reason obstacle) {
    return obstacle == reason::threads || obstacle == reason::patched_libc ||
           obstacle == reason::given_back;
}

} // namespace

void registry::note_kernel_copies(std::uint64_t address, std::chrono::nanoseconds total) {
    const std::unique_lock lock{_busy, std::try_to_lock};
    if (!lock) {
        return;
    }
    const std::chrono::nanoseconds recent = total - std::exchange(_kernel_time, total);
    region_entry* longest = nullptr;
    for (const region_name name : _by_address.overlapping({address, address + 1})) {
        region_entry& entry = _regions.at(name);
        if (may_pass(entry.why) && !entry.revoked && !entry.protection_lowered &&
            entry.holds == 0 && entry.bytes.size() <= largest_region &&
            (longest == nullptr || entry.bytes.size() > longest->bytes.size())) {
            longest = &entry;
        }
    }
    if (longest == nullptr) {
        return;
    }
    longest->kernel_time += recent;
    if (longest->kernel_time >= price_of(longest->bytes) * (1U << longest->late_attempts)) {
        longest->kernel_time = {};
        longest->late_attempts = std::min(longest->late_attempts + 1, most_doublings);
        adopt_late(longest->bytes);
    }
}

void registry::adopt_late(os::range bytes) {
    const auto gain_in = [&](const address_map& map) {
        const os::range pages = find_adoptable(map, bytes).pages;
        return pages.size() > _shares.longest_part(map, bytes).bytes.size() ? pages : os::range{};
    };
    if (lasting_obstacle() || gain_in(address_map{bytes}).empty()) {
        return;
    }
    standstill others{_habits.waiting_threads};
    if (!others.all_are_parked()) {
        return;
    }
    const process_status status = process_status::read();
    const address_map map{needs_flags(status)};
    const os::range pages = gain_in(map);
    if (!others.includes_all(status) || pages.empty() || process_obstacle(map, status) ||
        bypasses_wrappers(map) || !others.leaves_alone(pages, map)) {
        return;
    }
    // The caller is in a poll, which must not wait for a peer that is stopped in a copy.
    suspension held;
    const os::at_scope_end release{[&] { resume(held); }};
    for (const region_name name : _by_address.overlapping(pages)) {
        held.push_back(name);
        if (_regions.at(name).holds++ == 0 && !_daemon.suspend_at_once(name)) {
            return;
        }
    }
    static_cast<void>(adopt(share_kind::adoption, pages, map, held, &others));
}

} // namespace uhca::memory
