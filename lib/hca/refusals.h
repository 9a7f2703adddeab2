// The ways in which a responder turns down a request, each of which says why. The caller
// holds the responder.
#pragma once

#include "hca/request.h"

namespace uhca::hca {

[[gnu::cold]] void explain_missing_qp(device& dev, const envelope& headers);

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

} // namespace uhca::hca
