// The extended verbs, in the terms of the tests' support library.
#pragma once

#include "support/verbs.h"

namespace uhca::test {

// Every operation that the type allows.
[[nodiscard]] std::uint64_t operations_of(ibv_qp_type type);

// A QP from ibv_create_qp_ex that takes the ibv_wr_ calls.
[[nodiscard]] queue_pair extended_qp(ibv_pd* pd, ibv_cq* cq, const qp_options& options = {});

// Builds one request, between ibv_wr_start and ibv_wr_complete.
void build(ibv_qp_ex* qp, const request& one);

// Returns what ibv_wr_complete does.
[[nodiscard]] int post_extended(const queue_pair& qp, std::span<const request> list);

} // namespace uhca::test
