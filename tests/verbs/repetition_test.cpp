// Sends that repeat the keys and the route of the one before, for which the engine keeps its
// checks.
#include "verbs/fixtures.h"

#include <random>

namespace uhca::test {
namespace {

constexpr std::size_t place_bytes = 16;

class repetition : public loopback {
protected:
    // Sends to consecutive places, of which only the last is signalled.
    [[nodiscard]] std::vector<request> quiet_sends(std::size_t count) const {
        std::vector<request> list = numbered(count, to_receiver(IBV_WR_SEND));
        for (request& each : list) {
            each.pieces = {sender.memory.piece(each.id * place_bytes, place_bytes)};
            each.flags = each.id + 1 == count ? IBV_SEND_SIGNALED : 0;
        }
        return list;
    }
    [[nodiscard]] std::vector<receive_request> receives(std::size_t count) const {
        std::vector<receive_request> list = numbered(count, receive_request{});
        for (receive_request& each : list) {
            each.pieces = {receiver.memory.piece(each.id * place_bytes, place_bytes)};
        }
        return list;
    }
    void warm_up() {
        link();
        post_all(receiver.qp, receives(3));
        post_all(sender.qp, quiet_sends(3));
        ASSERT_TRUE(complete_in_order(receiver.cq, 3));
        ASSERT_TRUE(completes(sender.cq));
        fill(sender.memory.bytes(), 1);
    }
};

TEST_F(repetition, source_that_leaves_its_region_fails_at_its_place) {
    warm_up();
    std::vector<request> sends = quiet_sends(5);
    sends[2].pieces = {
        sender.memory.piece(sender.memory.bytes().size() - place_bytes + 1, place_bytes)};
    post_all(receiver.qp, receives(5));
    post_all(sender.qp, sends);
    EXPECT_TRUE(completes(sender.cq, IBV_WC_LOC_PROT_ERR, 2));
    EXPECT_TRUE(complete_in_order(receiver.cq, 2));
    EXPECT_TRUE(all_zero(receiver.memory.bytes(2 * place_bytes, 3 * place_bytes)));
}

TEST_F(repetition, receive_before_its_region_or_too_short_fails_at_its_place) {
    for (const ibv_wc_status status : {IBV_WC_LOC_PROT_ERR, IBV_WC_LOC_LEN_ERR}) {
        warm_up();
        std::vector<receive_request> list = receives(5);
        list[2].pieces = {status == IBV_WC_LOC_PROT_ERR
                              ? receiver.memory.piece(~std::size_t{0}, place_bytes)
                              : receiver.memory.piece(2 * place_bytes, place_bytes - 1)};
        post_all(receiver.qp, list);
        post_all(sender.qp, quiet_sends(5));
        EXPECT_TRUE(complete_in_order(receiver.cq, 2));
        EXPECT_TRUE(completes(receiver.cq, status, 2));
        EXPECT_TRUE(all_zero(receiver.memory.bytes(2 * place_bytes, 3 * place_bytes)));
    }
}

TEST_F(repetition, deregistered_key_stops_working_on_either_side) {
    for (endpoint* end : {&sender, &receiver}) {
        warm_up();
        const std::vector<request> sends = quiet_sends(1);
        post_all(receiver.qp, receives(1));
        end->memory.deregister();
        post_all(sender.qp, sends);
        EXPECT_TRUE(completes(end->cq, IBV_WC_LOC_PROT_ERR));
        EXPECT_TRUE(all_zero(receiver.memory.bytes()));
    }
}

class repeated_sends : public two_ends {};
INSTANTIATE_FOR(repeated_sends, every_setting());

// Some of these places are reached at once and some through the ring, which must not be overtaken.
TEST_P(repeated_sends, later_message_wins_where_receives_overlap) {
    constexpr std::size_t count = 40;
    constexpr std::size_t longest = 900;
    std::mt19937 random{1};
    link();
    fill(here.memory.bytes(), 7);
    const std::size_t size = there([](side& end) { return end.memory.bytes().size(); });
    std::vector<std::byte> expected(size);
    there([](side& end) { std::ranges::fill(end.memory.bytes(), std::byte{}); });
    for (int round = 0; round < 10; ++round) {
        std::vector<request> sends = numbered(count, request{.flags = 0});
        for (request& each : sends) {
            const std::size_t bytes = 1 + (random() % longest);
            const std::size_t from = random() % (memory_bytes - bytes);
            const std::size_t to = random() % (size - bytes);
            each.pieces = {here.memory.piece(from, bytes)};
            std::ranges::copy(here.memory.bytes(from, bytes),
                              expected.begin() + static_cast<long>(to));
            there([to, bytes, id = each.id](side& end) {
                end.qp.receive({end.memory.piece(to, bytes)}, id);
            });
        }
        sends.back().flags = IBV_SEND_SIGNALED;
        post_all(here.qp, sends);
        ASSERT_TRUE(here.completes(IBV_WC_SUCCESS, count - 1));
        const auto digest = [](std::span<const std::byte> bytes) {
            return std::hash<std::string_view>{}(
                {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
        };
        ASSERT_EQ(there([digest](side& end) {
                      EXPECT_TRUE(complete_in_order(end.cq, count));
                      return digest(end.memory.bytes());
                  }),
                  digest(expected));
    }
}

} // namespace
} // namespace uhca::test
