// Words for the event log that the SA and its client share.
#pragma once

#include "ib/sa.h"
#include "ib/smp.h"

#include <optional>
#include <string>

namespace uhca::subnet {

// As an IPv6 address is written.
[[nodiscard]] std::string text_of(const ib::gid& gid);

// Continues "multicast join refused", if the link at this port cannot carry the group's traffic.
[[nodiscard]] std::optional<std::string> why_port_cannot_join(const ib::smp_data& port_info,
                                                              const ib::sa::member_record& group);

} // namespace uhca::subnet
