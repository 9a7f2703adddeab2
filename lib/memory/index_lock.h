// A lock for short reads and writes that a signal handler may take for reading, whatever it has
// interrupted: handlers call mmap and mprotect, and each such call consults an index.
#pragma once

#include "os/signals_blocked.h"

#include <atomic>
#include <thread>

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateIgnoreReadsBegin(const char* file, int line);
extern "C" void AnnotateIgnoreReadsEnd(const char* file, int line);
#endif

namespace uhca::memory {

class index_lock {
public:
    template <typename Action>
    [[nodiscard]] bool read(Action action) {
        enter([](int readers) { return readers != writing; }, 1);
        const leaving guard{_readers, 1};
#ifdef __SANITIZE_THREAD__
        // Its own symbolizer unmaps memory, and so comes here while it is taking no note of locks.
        AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
        const bool result = action();
        AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
        return result;
#else
        return action();
#endif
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
