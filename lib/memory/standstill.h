// Keeps the process's other threads from storing anything, so that pages can be adopted under
// them. It works only if each is asleep in a call that passes the gate of parking.h.
#pragma once

#include "memory/address_map.h"
#include "memory/parking.h"
#include "os/signals_blocked.h"

namespace uhca::memory {

class standstill {
public:
    // Arms the gate and looks at each thread. One at a time in a process.
    explicit standstill(parking_lot& lot);
    standstill(const standstill&) = delete;
    standstill& operator=(const standstill&) = delete;
    ~standstill();

    [[nodiscard]] bool all_are_parked() const { return _all_parked; }

    // False if one was started while they were being listed. `now` was read since.
    [[nodiscard]] bool includes_all(const process_status& now) const {
        return now.threads == _sleepers.size() + 1;
    }

    // Whether these pages hold no thread's stack, and nothing that its call may still store to.
    [[nodiscard]] bool leaves_alone(os::range pages, const address_map& map) const;

    // True if no other thread has run since the construction, and none will until release(). In
    // between, the caller must take no lock and no memory.
    [[nodiscard]] bool freeze();
    void release();

private:
    struct sleeper {
        std::string report; // the file in which the kernel tells of its system call
        std::uint64_t stack_pointer;
        parked_call call;
    };

    [[nodiscard]] bool look_at(sleeper& thread) const;
    [[nodiscard]] bool is_parked(sleeper& thread) const;
    [[nodiscard]] bool divert_handlers();

    os::signals_blocked _quiet;
    parking_lot& _lot;
    std::vector<sleeper> _sleepers;
    bool _all_parked = false;
    std::uint64_t _diverted = 0; // a bit for each signal
};

} // namespace uhca::memory
