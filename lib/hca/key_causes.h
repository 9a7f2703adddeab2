// Says why a key was denied. The checks in keys.h only decide; this looks at the entry again, and
// finds the rule that the request broke.
#pragma once

#include "hca/incidents.h"

namespace uhca::hca {

enum class key_use : std::uint8_t { local_buffer, receive_buffer, remote, bind, address_vector };

struct denied_key {
    key_use use;
    hw::opcode operation;
    memory::right needed;
    hw::memory_key key;
    std::uint64_t iova;
    std::uint64_t length;
};

[[gnu::cold]] void explain_denial(device& dev, fate result, parties who, const key_space& keys,
                                  denied_key denied);

} // namespace uhca::hca
