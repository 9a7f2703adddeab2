// For objects that only the provider knows of, and must itself refuse to destroy while in use.
#pragma once

#include <atomic>
#include <memory>

namespace uhca::provider {

struct use_count {
    std::atomic<unsigned> users{0};

    struct drop {
        void operator()(use_count* used) const { --used->users; }
    };
};

// Counts as a user of its object for as long as it lives.
template <typename Used>
using use_of = std::unique_ptr<Used, use_count::drop>;

template <typename Used>
[[nodiscard]] use_of<Used> use(Used* used) {
    if (used != nullptr) {
        ++used->users;
    }
    return use_of<Used>{used};
}

} // namespace uhca::provider
