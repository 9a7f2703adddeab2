// How verbs fail. The control path throws a refusal, which the C boundary turns into the verb's own
// convention. Post and poll throw nothing and return errno values.
#pragma once

#include <bit>
#include <cerrno>
#include <new>
#include <pthread.h>
#include <type_traits>

namespace uhca::provider {

struct refusal {
    int error;
};

inline void require(bool condition, int error) {
    if (!condition) {
        throw refusal{error};
    }
}

// For a call that returns 0 or an errno value.
inline void check(int error) {
    require(error == 0, error);
}

// Runs the body of a verb. Returns 0, or an errno value that it also leaves in errno.
template <typename Body>
int status_of(Body body) noexcept {
    // Commands are writes, hence cancellation points, and destructors issue some of them.
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int error = 0;
    try {
        body();
    } catch (const refusal& refused) {
        errno = error = refused.error;
    } catch (const std::bad_alloc&) {
        errno = error = ENOMEM;
    }
    pthread_setcancelstate(cancellation, nullptr);
    return error;
}

// Runs the body of a verb that creates something. Returns that, or null with errno set.
template <typename Body>
std::invoke_result_t<Body> object_from(Body body) noexcept {
    std::invoke_result_t<Body> object = nullptr;
    status_of([&] { object = body(); });
    return object;
}

// A C caller can put any number in an enumeration, which C++ may not load as one.
template <typename Enum>
[[nodiscard]] unsigned number_in(const Enum& field) {
    return std::bit_cast<unsigned>(field);
}

} // namespace uhca::provider
