// Where Debian's libmthca differs from our provider. Every test that is skipped or expects
// something else under --provider stock names one of these reasons.
#pragma once

#include "support/verbs.h"

#include <gtest/gtest.h>

namespace uhca::test::stock {

inline constexpr const char* keeps_refused_request =
    "libmthca links the next request to one that it has refused, which breaks the queue";
inline constexpr const char* passes_lengths_through =
    "libmthca writes piece lengths unchanged, but to the device 0 means 2 GiB and 2 GiB inline";
inline constexpr const char* checks_no_request =
    "libmthca posts without looking at the QP's state, or at whether the opcode suits it";
inline constexpr const char* checks_no_size =
    "libmthca leaves errno unset for sizes far too large, and rounds up those too small";
inline constexpr const char* checks_no_address =
    "libmthca builds address handles by itself, and checks nothing in them";
inline constexpr const char* checks_no_cq =
    "libmthca accepts a QP without a CQ, and later crashes on it";
inline constexpr const char* lacks_windows = "libmthca has no memory windows";
inline constexpr const char* lacks_reregistration = "libmthca has no ibv_rereg_mr";

} // namespace uhca::test::stock

namespace uhca::test {

// What a refused post returns: libmthca gives -1 where the manual promises an errno value.
[[nodiscard]] inline int refusal(const device& hca, int error) {
    return hca.stock_provider() ? -1 : error;
}

} // namespace uhca::test

#define SKIP_IF_STOCK(hca, reason)                                                                 \
    if ((hca).stock_provider())                                                                    \
    GTEST_SKIP() << uhca::test::stock::reason
