// The ways in which both paths turn a request down, each of which says why. Where there is a route,
// the caller holds its responder.
#pragma once

#include "hca/request.h"

namespace uhca::hca {

[[gnu::cold]] void explain_missing_qp(device& dev, const envelope& headers);

// Whether a packet to a multicast LID has the other headers of a multicast.
[[nodiscard]] bool is_fit_for_group(device& dev, const envelope& headers);

// The QP is in the error state, or expects another PSN.
[[nodiscard, gnu::cold]] outcome ignore_out_of_step(device& dev, const route& way,
                                                    const request& incoming);

// It is longer than route::longest_accepted.
[[nodiscard, gnu::cold]] outcome refuse_length(device& dev, const route& way,
                                               const request& incoming);

// The QP does not allow it, or it is a misaligned atomic.
[[nodiscard, gnu::cold]] outcome refuse_operation(device& dev, const route& way,
                                                  const request& incoming, memory::right needed);

[[nodiscard, gnu::cold]] outcome refuse_key(device& dev, const route& way, const request& incoming,
                                            memory::right needed);

// With endless retries, a receive that is missing for this long is worth a word.
inline constexpr std::chrono::milliseconds long_wait_for_receive{100};
// Says it once, when `due` has passed.
void explain_long_wait(device& dev, const parties& who, hw::opcode operation,
                       clock::time_point& due);

// The kernel has refused to copy the requester's side.
[[nodiscard, gnu::cold]] outcome fail_for_own_buffer(device& dev, const parties& who);

} // namespace uhca::hca
