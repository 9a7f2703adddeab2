// What a route and a connection's terms mean for a QP, in the form of the kernel's ABI.
#pragma once

#include "cm/connection.h"

#include <infiniband/verbs.h>

namespace uhca::cm {

[[nodiscard]] ib_uverbs_ah_attr address_of(const leg& way);

// For the move to INIT, RTR or RTS, and otherwise EINVAL. After a LAP, RTS means loading that path.
// `ack_timeout` replaces the paths' own.
[[nodiscard]] ib_uverbs_qp_attr settings_for(ibv_qp_state state, const terms& agreed,
                                             std::optional<std::uint8_t> ack_timeout);

// For a QP in RTS.
[[nodiscard]] ib_uverbs_qp_attr settings_for(const leg& alternate,
                                             std::optional<std::uint8_t> ack_timeout);

} // namespace uhca::cm
