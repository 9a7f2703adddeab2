// Numbers and objects as the event log names them.
#pragma once

#include "driver/kernel/kernel.h"
#include "hca/incidents.h"

namespace uhca::driver {

[[nodiscard]] std::string_view name_of(hw::qp_state state);
[[nodiscard]] std::string_view name_of(hw::transport service);

// "server, pid 4711"
[[nodiscard]] std::string name_of(const member& process);

[[nodiscard]] qp_object* find_qp(const host_driver& host, std::uint64_t qpn); // or null

struct worded_incident {
    std::string_view kind;
    std::string node;
    std::string sentence;
};

// The record comes from shared memory, and may hold anything.
[[nodiscard]] worded_incident put_into_words(const kernel& core, const hca::incident& record);

} // namespace uhca::driver
