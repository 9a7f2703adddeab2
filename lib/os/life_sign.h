// A word in shared memory that tells others, with no system call, that a thread has ended, however
// it did. It is a robust mutex that the thread holds for life, and that the kernel marks.
#pragma once

#include <atomic>
#include <cstdint>
#include <linux/futex.h>
#include <memory>
#include <pthread.h>

namespace uhca::os {

class life_sign {
public:
    static constexpr std::uint32_t ended = FUTEX_OWNER_DIED;

    // The calling thread counts as alive until it drops the result, or dies.
    [[nodiscard]] std::shared_ptr<void> show() {
        pthread_mutexattr_t kind{};
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&_mutex, &kind);
        pthread_mutexattr_destroy(&kind);
        pthread_mutex_lock(&_mutex);
        return {this, [](life_sign* sign) {
                    pthread_mutex_unlock(&sign->_mutex);
                    sign->word().store(ended);
                }};
    }

    // Has the bit `ended` once it has.
    [[nodiscard]] std::atomic<std::uint32_t>& word() {
        return reinterpret_cast<std::atomic<std::uint32_t>&>(_mutex.__data.__lock);
    }

private:
    pthread_mutex_t _mutex;
};

} // namespace uhca::os
