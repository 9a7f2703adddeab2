#include "memory/reach.h"

#include "memory/copy_costs.h"

#include <sys/stat.h>
#include <sys/uio.h>

namespace uhca::memory {
namespace {

// /proc/self/mem is cheaper to call, process_vm_writev cheaper for each page.
constexpr std::size_t proc_mem_is_faster_up_to = 8192;
// The kernel cuts longer transfers short.
constexpr std::size_t longest_kernel_copy = std::size_t{1} << 30;
constexpr std::size_t bounce_bytes = 16384;

// The kernel copies each element in turn, so a final element of its own becomes visible last.
std::size_t final_bytes(std::uint64_t address, std::size_t bytes) {
    const std::uint64_t end = address + bytes;
    return std::min({std::bit_floor(bytes), end & -end, sizeof(std::uint64_t)});
}

// Raw calls throughout: sanitizers must not check another process's addresses, and a thread must
// not be cancelled while it holds claims.

bool copy_by_pid(long call, std::int32_t pid, std::uint64_t canary, std::uint64_t address,
                 std::span<std::byte> local, std::size_t final) {
    std::byte scratch{};
    const std::size_t body = local.size() - final;
    const std::array here{iovec{&scratch, 1}, iovec{local.data(), local.size()}};
    const std::array there{iovec{os::pointer_to(canary), 1}, iovec{os::pointer_to(address), body},
                           iovec{os::pointer_to(address + body), final}};
    errno = 0;
    return syscall(call, long{pid}, here.data(), here.size(), there.data(), there.size(), 0L) ==
           static_cast<long>(local.size() + 1);
}

bool copy_by_file(long call, int file, std::uint64_t address, std::span<std::byte> local,
                  std::size_t final) {
    const std::size_t body = local.size() - final;
    const std::array here{iovec{local.data(), body}, iovec{local.data() + body, final}};
    return syscall(call, long{file}, here.data(), final == 0 ? 1L : 2L, address, 0L) ==
           static_cast<long>(local.size());
}

} // namespace

std::uint64_t own_pid_namespace() {
    struct stat identity{};
    return stat("/proc/thread-self/ns/pid", &identity) == 0 ? identity.st_ino : 0;
}

bool answers_by_pid(std::int32_t pid, std::uint64_t canary) {
    return copy_by_pid(SYS_process_vm_writev, pid, canary, canary, {}, 0);
}

bool reach::has_ended(process_id process) {
    const process_slot& slot = _shared.process(process);
    const int file = slot.ways.get().has(way::proc_mem) ? _views.memory_file(process) : -1;
    if (file >= 0) {
        std::byte scratch{};
        return syscall(SYS_pread64, long{file}, &scratch, 1L, slot.canary.get()) == 0;
    }
    return shares_pids_with(slot) && !answers_by_pid(slot.pid.get(), slot.canary.get()) &&
           (errno == ESRCH || errno == EFAULT);
}

reach::piece reach::piece_at(const span& whole, std::uint32_t offset) {
    const std::size_t rest = whole.length - offset;
    if (whole.direct != nullptr) {
        return {whole.direct + offset, _self, 0, rest};
    }
    const region& entry = *whole.source;
    const os::range mapped{entry.mapped_begin.get(), entry.mapped_end.get()};
    piece next{nullptr, entry.owner.get(), whole.address + offset, rest};
    if (mapped.contains(next.address)) {
        next.length = std::min(rest, mapped.end - next.address);
        next.direct = direct(entry, next.address, static_cast<std::uint32_t>(next.length));
    } else if (next.address < mapped.begin) {
        next.length = std::min(rest, mapped.begin - next.address);
    }
    return next;
}

copy_result reach::copy_in_pieces(std::span<const span> to, std::span<const span> from) {
    std::uint32_t written = 0;
    std::uint32_t read = 0;
    while (!to.empty() && !from.empty()) {
        const piece target = piece_at(to.front(), written);
        const piece source = piece_at(from.front(), read);
        const bool bounces = target.direct == nullptr && source.direct == nullptr;
        const auto bytes = static_cast<std::uint32_t>(
            std::min({target.length, source.length, bounces ? bounce_bytes : longest_kernel_copy}));
        const auto advance = [bytes](std::span<const span>& list, std::uint32_t& offset) {
            offset += bytes;
            if (offset == list.front().length) {
                list = list.subspan(1);
                offset = 0;
            }
        };
        advance(to, written);
        advance(from, read);
        if (const copy_result result = copy_piece(target, source, bytes, to.empty());
            result != copy_result::done) {
            return result;
        }
    }
    return copy_result::done;
}

copy_result reach::copy_piece(const piece& to, const piece& from, std::size_t bytes, bool is_last) {
    if (to.direct != nullptr && from.direct != nullptr) {
        ordered_copy(to.direct, from.direct, bytes);
        return copy_result::done;
    }
    if (from.direct != nullptr) {
        return through_kernel(direction::write, to, {from.direct, bytes}, is_last);
    }
    if (to.direct != nullptr) {
        return through_kernel(direction::read, from, {to.direct, bytes}, is_last);
    }
    std::array<std::byte, bounce_bytes> bounce; // NOLINT(cppcoreguidelines-pro-type-member-init)
    const copy_result fetched =
        through_kernel(direction::read, from, {bounce.data(), bytes}, false);
    return fetched != copy_result::done
               ? fetched
               : through_kernel(direction::write, to, {bounce.data(), bytes}, is_last);
}

copy_result reach::through_kernel(direction towards, const piece& remote,
                                  std::span<std::byte> local, bool is_last) {
    const bool writes = towards == direction::write;
    process_slot& owner = _shared.process(remote.owner);
    const way_set ways = owner.ways.get();
    const std::size_t final = is_last ? final_bytes(remote.address, local.size()) : 0;
    cell<std::uint32_t>& refused = _refused_by_pid[static_cast<std::size_t>(remote.owner)];
    bool reached = false;

    const auto by_pid = [&] {
        if (!ways.has(way::process_vm) || refused.get() == owner.generation.get() ||
            !shares_pids_with(owner)) {
            return false;
        }
        if (copy_by_pid(writes ? SYS_process_vm_writev : SYS_process_vm_readv, owner.pid.get(),
                        owner.canary.get(), remote.address, local, final)) {
            return true;
        }
        if (errno == 0 || errno == EFAULT || errno == ESRCH || errno == ENOMEM) {
            reached = true;
        } else {
            refused.set(owner.generation.get());
        }
        return false;
    };
    const auto by_file = [&] {
        const int file = ways.has(way::proc_mem) ? _views.memory_file(remote.owner) : -1;
        reached |= file >= 0;
        return file >= 0 &&
               copy_by_file(writes ? SYS_pwritev : SYS_preadv, file, remote.address, local, final);
    };

    const int saved_errno = errno;
    const bool copied =
        local.size() <= proc_mem_is_faster_up_to ? by_file() || by_pid() : by_pid() || by_file();
    const bool gone = !copied && has_ended(remote.owner);
    errno = saved_errno;
    if (copied) {
        charge(owner, remote.address, local.size(), nanoseconds_each_kernel_copy);
        return copy_result::done;
    }
    if (gone) {
        return copy_result::owner_gone;
    }
    if (!reached && _self != process_id::daemon) {
        return copy_result::out_of_reach;
    }
    return writes ? copy_result::target_failed : copy_result::source_failed;
}

} // namespace uhca::memory
