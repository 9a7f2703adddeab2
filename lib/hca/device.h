// The engine: the software HCA as one process runs it. It has no thread of its own. A member runs
// the send queues that it rings; the daemon runs the same code for work that had to wait.
#pragma once

#include "hca/fabric_memory.h"
#include "memory/reach.h"

namespace uhca::hca {

enum class object_kind : std::uint8_t { qp, cq, srq, incidents };

// Asks the daemon to look at an object. All that it needs to know is in the object.
struct notice {
    host_id host;
    object_kind kind;
    std::uint32_t index;

    friend auto operator<=>(const notice&, const notice&) = default;
};

class daemon_line : public memory::file_source {
public:
    virtual void notify(notice object) noexcept = 0;
    [[nodiscard]] virtual bool is_connected() const noexcept = 0;
};

struct device {
    device(fabric_memory& shared, process_id id, daemon_line& line)
        : fabric(shared), state(shared.state()), self(id), chores(state.memory.process(id).chores),
          daemon(line), reach(state.memory, id, line) {}

    // Each entry into the engine begins with this. False if the fabric has no slot for the thread.
    [[nodiscard]] bool enter() const {
        return memory::worker::current().enlist(state.memory, self);
    }

    void notify(const host& on, const qp& object) const {
        daemon.notify({on.id, object_kind::qp, index_in(on.qps, object)});
    }
    void notify(const host& on, const cq& object) const {
        daemon.notify({on.id, object_kind::cq, index_in(on.cqs, object)});
    }
    void notify(const host& on, const srq& object) const {
        daemon.notify({on.id, object_kind::srq, index_in(on.srqs, object)});
    }

    template <typename T>
    [[nodiscard]] T* at(memory::location place, std::uint64_t offset = 0) {
        return reinterpret_cast<T*>(reach.mapped().find({place.backing, place.offset + offset}));
    }

    template <typename Table, typename Entry>
    [[nodiscard]] static std::uint32_t index_in(const Table& table, const Entry& entry) {
        return static_cast<std::uint32_t>(&entry - table.data());
    }

    struct alignas(4) stalled_qp {
        host_id host;
        std::uint16_t index; // 0: the slot is free
    };

    fabric_memory& fabric;
    fabric_state& state;
    process_id self;
    std::atomic<std::uint64_t>& chores;
    daemon_line& daemon;
    // The QPs that the bits of `chores` stand for. Any more are left to the daemon.
    std::array<cell<stalled_qp>, memory::process_slot::stale_views> stalled{};
    memory::reach reach;
};

// How an attempt at a request ends: with a syndrome, whose values these extend, or with a wait.
enum class outcome : std::uint8_t {
    done = 0,
    buffer_gone = 0xe0, // the kernel refused the copy into a receive buffer
    not_single = 0xf0,  // it has had no effect, and needs the code for any number of spans
    busy = 0xf1,        // something that it needs is in other hands just now
    no_receive = 0xf2,
    silence = 0xf3,       // the request or its answer would be lost on the way
    needs_packets = 0xf4, // its route is one for the packet path
};

[[nodiscard]] constexpr outcome failure(hw::syndrome why) {
    return static_cast<outcome>(why);
}

[[nodiscard]] constexpr bool is_wait(outcome result) {
    return result >= outcome::not_single;
}

// Positions in queues and rings wrap.
[[nodiscard]] constexpr bool is_before(std::uint32_t a, std::uint32_t b) {
    return static_cast<std::int32_t>(a - b) < 0;
}

} // namespace uhca::hca
