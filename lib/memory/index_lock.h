// A lock for short reads and writes that a signal handler may take for reading, whatever it has
// interrupted: handlers call mmap and mprotect, and each such call consults an index.
#pragma once

#include "os/signals_blocked.h"

#include <atomic>
#include <thread>

namespace uhca::memory {

class index_lock {
public:
    template <typename Action>
    [[nodiscard]] bool read(Action action) {
        enter([](int readers) { return readers != writing; }, 1);
        const leaving guard{_readers, 1};
        return action();
    }

    template <typename Action>
    void write(Action action) {
        const os::signals_blocked quiet;
        enter([](int readers) { return readers == 0; }, writing);
        const leaving guard{_readers, writing};
        action();
    }

private:
    static constexpr int writing = -1;

    struct leaving {
        std::atomic<int>& readers;
        int added;
        ~leaving() { readers -= added; }
    };

    void enter(bool (*may)(int readers), int added) {
        for (int seen = 0; !may(seen) || !_readers.compare_exchange_strong(seen, seen + added);) {
            if (!may(seen)) {
                std::this_thread::yield();
                seen = _readers;
            }
        }
    }

    std::atomic<int> _readers = 0;
};

} // namespace uhca::memory
