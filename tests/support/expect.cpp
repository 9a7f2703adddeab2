#include "support/expect.h"

#include <algorithm>
#include <cstring>

namespace uhca::test {
namespace {

verdict unexpected(const ibv_wc& completion) {
    return testing::AssertionFailure()
           << "request " << completion.wr_id << " of QP " << completion.qp_num
           << " completed with: " << ibv_wc_status_str(completion.status);
}

verdict unexpected(const ibv_async_event& event) {
    return testing::AssertionFailure() << "got the event \"" << ibv_event_type_str(event.event_type)
                                       << "\" for " << event.element.qp;
}

} // namespace

// Here rather than beside the other owners' code, which needs no GoogleTest.
void destroyer::operator()(ibv_context* context) const {
    EXPECT_EQ(ibv_close_device(context), 0);
}

void destroyer::operator()(ibv_pd* pd) const {
    EXPECT_EQ(ibv_dealloc_pd(pd), 0);
}

void destroyer::operator()(ibv_mr* mr) const {
    EXPECT_EQ(ibv_dereg_mr(mr), 0);
}

void destroyer::operator()(ibv_mw* window) const {
    EXPECT_EQ(ibv_dealloc_mw(window), 0);
}

void destroyer::operator()(ibv_comp_channel* events) const {
    EXPECT_EQ(ibv_destroy_comp_channel(events), 0);
}

void destroyer::operator()(ibv_cq* cq) const {
    EXPECT_EQ(ibv_destroy_cq(cq), 0);
}

void destroyer::operator()(ibv_srq* srq) const {
    EXPECT_EQ(ibv_destroy_srq(srq), 0);
}

void destroyer::operator()(ibv_qp* qp) const {
    EXPECT_EQ(ibv_destroy_qp(qp), 0);
}

void destroyer::operator()(ibv_ah* ah) const {
    EXPECT_EQ(ibv_destroy_ah(ah), 0);
}

verdict completes(const completion_queue& cq, ibv_wc_status status, std::optional<std::uint64_t> id,
                  std::optional<std::uint32_t> qpn) {
    const ibv_wc completion = cq.next();
    if (completion.status != status || completion.wr_id != id.value_or(completion.wr_id) ||
        completion.qp_num != qpn.value_or(completion.qp_num)) {
        return unexpected(completion);
    }
    return testing::AssertionSuccess();
}

verdict stays_empty(const completion_queue& cq, clock::duration watch) {
    std::optional<ibv_wc> completion;
    std::ignore = wait_until([&] { return (completion = cq.poll()).has_value(); }, watch);
    return completion ? unexpected(*completion) : testing::AssertionSuccess();
}

verdict raises(const device& hca, ibv_event_type type, const void* object) {
    const std::optional<ibv_async_event> event = hca.next_event();
    if (!event) {
        return testing::AssertionFailure() << "no event came in time";
    }
    // The union's QP, CQ and SRQ pointers share their place.
    if (event->event_type != type || event->element.qp != object) {
        return unexpected(*event);
    }
    return testing::AssertionSuccess();
}

verdict raises_nothing(const device& hca) {
    const std::optional<ibv_async_event> event = hca.next_event(glance);
    return event ? unexpected(*event) : testing::AssertionSuccess();
}

verdict reaches(const queue_pair& qp, ibv_qp_state state) {
    if (!wait_until([&] { return qp.state() == state; })) {
        return testing::AssertionFailure() << "the QP stays in state " << qp.state();
    }
    return testing::AssertionSuccess();
}

verdict same_bytes(std::span<const std::byte> actual, std::span<const std::byte> expected) {
    if (actual.size() != expected.size()) {
        return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
    }
    if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
        return testing::AssertionSuccess();
    }
    const auto [is, should_be] = std::ranges::mismatch(actual, expected);
    if (is == actual.end()) {
        return testing::AssertionFailure() << "the bytes changed while they were compared";
    }
    return testing::AssertionFailure()
           << "byte " << is - actual.begin() << " of " << actual.size() << " is "
           << std::to_integer<int>(*is) << ", not " << std::to_integer<int>(*should_be);
}

verdict holds_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
    return same_bytes(bytes, pattern(bytes.size(), seed));
}

verdict all_zero(std::span<const std::byte> bytes) {
    return same_bytes(bytes, std::vector<std::byte>(bytes.size()));
}

std::ostream& operator<<(std::ostream& stream, const posted& result) {
    return stream << "error " << result.error << " after " << result.accepted << " requests";
}

} // namespace uhca::test
