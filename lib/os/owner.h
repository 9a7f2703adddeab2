// Owners for the objects of C libraries, and their failures as exceptions.
#pragma once

#include "os/file.h"

#include <memory>

namespace uhca::os {

template <auto Destroy>
struct destroyer {
    void operator()(auto* object) const { Destroy(object); }
};
template <typename Object, auto Destroy>
using owner = std::unique_ptr<Object, destroyer<Destroy>>;

// For the calls that return an object or set errno.
template <typename Object>
[[nodiscard]] Object* made(Object* object, const std::string& failure) {
    if (object == nullptr) {
        fail(errno, failure);
    }
    return object;
}

// For the calls that return an errno value.
inline void must(int error, const char* failure) {
    if (error != 0) [[unlikely]] {
        fail(error > 0 ? error : errno, failure);
    }
}

} // namespace uhca::os
