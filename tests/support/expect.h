// Predicates for EXPECT_TRUE and ASSERT_TRUE that say what they found instead.
#pragma once

#include "support/verbs.h"

#include <gtest/gtest.h>

namespace uhca::test {

using verdict = testing::AssertionResult;

// The next completion has this status, and this wr_id and QP number if they are given.
[[nodiscard]] verdict completes(const completion_queue& cq, ibv_wc_status status = IBV_WC_SUCCESS,
                                std::optional<std::uint64_t> id = std::nullopt,
                                std::optional<std::uint32_t> qpn = std::nullopt);

// No completion comes for a short while.
[[nodiscard]] verdict stays_empty(const completion_queue& cq, clock::duration watch = glance);

// The next asynchronous event has this type, and concerns this QP, CQ or SRQ.
[[nodiscard]] verdict raises(const device& hca, ibv_event_type type, const void* object);

// No asynchronous event comes for a short while.
[[nodiscard]] verdict raises_nothing(const device& hca);

[[nodiscard]] verdict reaches(const queue_pair& qp, ibv_qp_state state);

[[nodiscard]] verdict same_bytes(std::span<const std::byte> actual,
                                 std::span<const std::byte> expected);

// The bytes are those that fill() writes for this seed.
[[nodiscard]] verdict holds_pattern(std::span<const std::byte> bytes, std::uint64_t seed);

[[nodiscard]] verdict all_zero(std::span<const std::byte> bytes);

std::ostream& operator<<(std::ostream& stream, const posted& result);

} // namespace uhca::test
