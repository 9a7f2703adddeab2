// Copies between the registered memory of any processes, each part by the best way that it has.
#pragma once

#include "memory/ordered_copy.h"
#include "memory/span.h"
#include "memory/views.h"

namespace uhca::memory {

enum class copy_result : std::uint8_t {
    done,
    target_failed,
    source_failed,
    owner_gone,   // it has exited or called exec, and the daemon has yet to notice
    out_of_reach, // from this process; the daemon may manage
};

// An identifier of the caller's PID namespace, or 0 if /proc does not tell.
[[nodiscard]] std::uint64_t own_pid_namespace();

// Whether process_vm_writev works from here on the process that has this canary page.
[[nodiscard]] bool answers_by_pid(std::int32_t pid, std::uint64_t canary);

class reach {
public:
    reach(tables& shared, process_id self, file_source& files)
        : _shared(shared), _self(self), _views(shared, files) {}

    [[nodiscard]] process_id self() const { return _self; }

    [[nodiscard]] views& mapped() { return _views; }

    // Where this process can touch the given bytes of a region, all of them, with plain stores.
    [[nodiscard, gnu::always_inline]] std::byte* direct(const region& entry, std::uint64_t address,
                                                        std::uint32_t length) {
        if (is_at_hand(entry)) {
            return os::pointer_to(address);
        }
        const std::uint64_t begin = entry.mapped_begin.get();
        if (address < begin || address + length > entry.mapped_end.get()) {
            return nullptr;
        }
        return _views.find({entry.backing.get(), entry.mapped_offset.get() + (address - begin)});
    }

    // The addresses around a span for which direct() gives the same kind of answer, within its
    // region.
    [[nodiscard]] os::range reached_alike(const span& part) const {
        const region& entry = *part.source;
        const os::range whole{entry.address.get(), entry.address.get() + entry.length.get()};
        const os::range mapped{entry.mapped_begin.get(), entry.mapped_end.get()};
        if (is_at_hand(entry) || mapped.empty()) {
            return whole;
        }
        return part.direct != nullptr
                   ? os::range{std::max(whole.begin, mapped.begin), std::min(whole.end, mapped.end)}
                   : os::range{part.address, part.address + part.length};
    }

    // Whether a process's address space has ended. False if there is no telling from here.
    [[nodiscard]] bool has_ended(process_id process);

    // Both lists are pinned, have the same total length and hold no empty span. The last byte
    // becomes visible last.
    template <std::size_t To, std::size_t From>
    [[nodiscard, gnu::always_inline]] copy_result copy(std::span<const span, To> to,
                                                       std::span<const span, From> from) {
        if (to.size() == 1 && from.size() == 1 && to[0].direct != nullptr &&
            from[0].direct != nullptr) [[likely]] {
            ordered_copy(to[0].direct, from[0].direct, to[0].length);
            return copy_result::done;
        }
        return copy_in_pieces(detached(to), detached(from));
    }

private:
    // A stretch that one way reaches.
    struct piece {
        std::byte* direct;
        process_id owner;
        std::uint64_t address;
        std::size_t length;
    };
    enum class direction : std::uint8_t { read, write };

    [[nodiscard]] bool is_at_hand(const region& entry) const {
        return entry.owner.get() == _self && !entry.protection_lowered.get();
    }
    [[nodiscard]] bool shares_pids_with(const process_slot& other) const {
        return _pid_namespace != 0 && _pid_namespace == other.pid_namespace.get();
    }
    [[nodiscard]] piece piece_at(const span& whole, std::uint32_t offset);
    [[nodiscard]] copy_result copy_in_pieces(std::span<const span> to, std::span<const span> from);
    [[nodiscard]] copy_result copy_piece(const piece& to, const piece& from, std::size_t bytes,
                                         bool is_last);
    [[nodiscard]] copy_result through_kernel(direction towards, const piece& remote,
                                             std::span<std::byte> local, bool is_last);

    tables& _shared;
    process_id _self;
    std::uint64_t _pid_namespace = own_pid_namespace();
    // For each process, the generation in which process_vm_writev was refused.
    std::array<cell<std::uint32_t>, max_processes> _refused_by_pid{};

    views _views;
};

} // namespace uhca::memory
