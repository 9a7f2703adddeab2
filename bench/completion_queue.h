// A CQ, plain or extended, that is either polled or read only after its events.
#pragma once

#include "device.h"

#include <array>

namespace uhca::bench {

class completion_queue {
public:
    // With a channel, the queue is armed, and is polled only after sleep() saw its event.
    completion_queue(const device& card, std::uint64_t entries, bool extended,
                     ibv_comp_channel* events);
    completion_queue(const completion_queue&) = delete;
    completion_queue& operator=(const completion_queue&) = delete;

    [[nodiscard]] ibv_cq* get() const { return _queue.get(); }
    [[nodiscard]] bool has_events() const { return _queue->channel != nullptr; }

    // Returns after an event on any queue of this one's channel, or after a signal.
    void sleep() const;

    // Hands over each successful completion and throws on any other. Only wr_id is sure to be set,
    // and with `Detailed` also qp_num and byte_len. Returns how many there were.
    template <bool Detailed = false>
    unsigned drain(auto&& take) {
        if (!has_events()) [[likely]] {
            return poll<Detailed>(take);
        }
        if (!std::exchange(_notified, false)) {
            return 0;
        }
        // An mthca fires at once if it is armed over unread entries, and other devices never
        // announce those. So the queue is emptied on both sides of the arming.
        const unsigned before = empty<Detailed>(take);
        arm();
        return before + empty<Detailed>(take);
    }

private:
    static constexpr unsigned longest_batch = 64;

    template <bool Detailed>
    unsigned empty(auto& take) {
        unsigned total = 0;
        for (unsigned found = _batch; found == _batch; total += found) {
            found = poll<Detailed>(take);
        }
        return total;
    }

    template <bool Detailed>
    unsigned poll(auto& take) {
        const int found = _extended == nullptr ? ibv_poll_cq(get(), longest_batch, _entries.data())
                                               : poll_extended<Detailed>();
        if (found < 0) [[unlikely]] {
            throw std::runtime_error("cannot poll the completion queue");
        }
        for (int i = 0; i < found; ++i) {
            if (_entries[i].status != IBV_WC_SUCCESS) [[unlikely]] {
                fail(_entries[i].status);
            }
            take(_entries[i]);
        }
        return found;
    }

    // Copies the entries out, as nothing may be posted or thrown while the poll is open.
    template <bool Detailed>
    int poll_extended() {
        ibv_poll_cq_attr none{};
        if (const int error = ibv_start_poll(_extended, &none); error != 0) {
            return error == ENOENT ? 0 : -1;
        }
        unsigned found = 0;
        int error = 0;
        do {
            ibv_wc& entry = _entries[found++];
            entry.wr_id = _extended->wr_id;
            entry.status = _extended->status;
            if constexpr (Detailed) {
                entry.qp_num = ibv_wc_read_qp_num(_extended);
                entry.byte_len = ibv_wc_read_byte_len(_extended);
            }
        } while (found < _batch && (error = ibv_next_poll(_extended)) == 0);
        ibv_end_poll(_extended);
        return error == 0 || error == ENOENT ? static_cast<int>(found) : -1;
    }

    void arm() const { must(ibv_req_notify_cq(get(), 0), "cannot ask for a completion event"); }
    [[noreturn]] static void fail(ibv_wc_status status);

    owner<ibv_cq, ibv_destroy_cq> _queue;
    ibv_cq_ex* _extended = nullptr;
    unsigned _batch = longest_batch;
    bool _notified = false;
    std::array<ibv_wc, longest_batch> _entries{};
};

} // namespace uhca::bench
