// Shared receive queues.
#include "verbs/fixtures.h"

#include <map>
#include <random>

namespace uhca::test {
namespace {

// Two connections whose receiving QPs share one queue, and have a CQ each.
class srq : public testing::Test {
protected:
    static constexpr std::uint32_t depth = 15;
    static constexpr std::size_t slot_bytes = 64;

    struct connection {
        connection(const device& hca, const shared_receive_queue& shared)
            : from(hca), to(hca, {.srq = shared.get()}) {
            connect(from.qp, to.qp);
        }

        endpoint from;
        endpoint to;
    };

    [[nodiscard]] receive_request slot(std::uint64_t id) const {
        return {{memory.piece(id % 1024 * slot_bytes, slot_bytes)}, id};
    }

    // Posts the next `count` receives, as one list.
    posted offer(std::size_t count) {
        std::vector<receive_request> list;
        while (list.size() < count) {
            list.push_back(slot(_offered + list.size()));
        }
        const posted result = shared.try_receive(list);
        _offered += result.accepted;
        return result;
    }

    static void send(const connection& on, std::uint64_t id) {
        fill(on.from.memory.bytes(0, slot_bytes), id);
        on.from.qp.post({.pieces = {on.from.memory.piece(0, slot_bytes)}});
        EXPECT_TRUE(completes(on.from.cq));
    }

    [[nodiscard]] verdict arrives(const connection& on, std::uint64_t id) const {
        verdict done = completes(on.to.cq, IBV_WC_SUCCESS, id, on.to.qp.number());
        return done ? holds_pattern(memory.bytes(id % 1024 * slot_bytes, slot_bytes), id) : done;
    }

    [[nodiscard]] verdict passes(const connection& on, std::uint64_t id) const {
        send(on, id);
        return arrives(on, id);
    }

    int set_limit(std::uint32_t limit) {
        ibv_srq_attr attributes{.srq_limit = limit};
        return ibv_modify_srq(shared.get(), &attributes, IBV_SRQ_LIMIT);
    }

    device hca;
    buffer memory{hca.pd(), 1024 * slot_bytes};
    shared_receive_queue shared{hca.pd(), depth, 2};
    connection first{hca, shared};
    connection second{hca, shared};

private:
    std::uint64_t _offered = 0;
};

TEST_F(srq, reports_its_size) {
    const ibv_srq_attr attributes = shared.query();
    EXPECT_EQ(attributes.max_wr, depth);
    EXPECT_GE(attributes.max_sge, 2U);
    EXPECT_EQ(attributes.srq_limit, 0U);
}

TEST_F(srq, needs_room_for_a_receive) {
    SKIP_IF_STOCK(hca, checks_no_size);
    ibv_srq_init_attr wanted{.attr = {.max_wr = 0, .max_sge = 1}};
    EXPECT_EQ(error_of(ibv_create_srq(hca.pd(), &wanted)), EINVAL);
}

TEST_F(srq, cannot_be_resized_or_limited_beyond_its_depth) {
    ibv_srq_attr larger{.max_wr = 100};
    EXPECT_EQ(ibv_modify_srq(shared.get(), &larger, IBV_SRQ_MAX_WR), EINVAL);
    EXPECT_EQ(set_limit(depth + 2), EINVAL);
    EXPECT_EQ(set_limit(depth), 0);
}

TEST_F(srq, in_use_cannot_be_destroyed) {
    ASSERT_EQ(ibv_destroy_srq(shared.get()), EBUSY);
    offer(1);
    EXPECT_TRUE(passes(first, 0));
}

TEST_F(srq, list_one_longer_than_it_is_refused_at_its_last_entry) {
    EXPECT_EQ(offer(depth + 1), (posted{refusal(hca, ENOMEM), depth}));
    EXPECT_TRUE(passes(first, 0));
    EXPECT_EQ(offer(2), (posted{refusal(hca, ENOMEM), 1}));
}

TEST_F(srq, refuses_too_many_pieces) {
    const receive_request wide{std::vector(shared.query().max_sge + 1, memory.piece(0, 1))};
    EXPECT_EQ(shared.try_receive({&wide, 1}), (posted{refusal(hca, EINVAL), 0}));
    offer(1);
    EXPECT_TRUE(passes(first, 0));
}

TEST_F(srq, qp_that_uses_it_takes_no_receive_of_its_own) {
    SKIP_IF_STOCK(hca, checks_no_request);
    EXPECT_EQ(first.to.qp.try_receive({memory.whole()}), EINVAL);
}

// Slots return to the free list as they are polled, so polling out of order shuffles the ring.
TEST_F(srq, serves_its_qps_in_posting_order_however_they_poll) {
    std::mt19937_64 random{seed()};
    const std::array connections{&first, &second};
    for (std::uint64_t id = 0; id < 40 * depth;) {
        ASSERT_EQ(offer(depth), (posted{0, depth}));
        std::array<std::vector<std::uint64_t>, 2> ids;
        for (std::uint32_t each = 0; each < depth; ++each, ++id) {
            const std::size_t chosen = random() % 2;
            send(*connections.at(chosen), id);
            ids.at(chosen).push_back(id);
        }
        for (const std::size_t chosen : {1, 0}) {
            for (const std::uint64_t due : ids.at(chosen)) {
                ASSERT_TRUE(arrives(*connections.at(chosen), due));
            }
        }
    }
}

TEST_F(srq, takes_lists_longer_than_one_doorbell_until_its_counter_wraps) {
    constexpr std::size_t count = 1000;
    const shared_receive_queue deep{hca.pd(), count, 1};
    qp_options options = with_depth(count, count);
    options.srq = deep.get();
    const endpoint end{hca, options};
    end.qp.connect(end.qp.address());
    std::vector<request> sends = numbered(count, request{.flags = 0});
    sends.back() = {.id = count};
    for (int round = 0; round < 67; ++round) {
        ASSERT_EQ(deep.try_receive(numbered(count, receive_request{})), (posted{0, count}));
        post_all(end.qp, sends);
        ASSERT_TRUE(complete_in_order(end.cq, count + 1));
    }
}

TEST_F(srq, when_empty_keeps_senders_waiting) {
    for (const connection* on : {&first, &second}) {
        on->from.qp.post({});
        EXPECT_TRUE(stays_empty(on->from.cq));
    }
    offer(2);
    EXPECT_EQ(first.to.cq.next().wr_id + second.to.cq.next().wr_id, 1U);
}

TEST_F(srq, limit_event_comes_once_when_fewer_receives_are_left) {
    offer(6);
    ASSERT_EQ(set_limit(4), 0);
    EXPECT_EQ(shared.query().srq_limit, 4U);
    EXPECT_TRUE(passes(first, 0));
    EXPECT_TRUE(passes(second, 1));
    EXPECT_TRUE(raises_nothing(hca));
    EXPECT_TRUE(passes(first, 2));
    EXPECT_TRUE(raises(hca, IBV_EVENT_SRQ_LIMIT_REACHED, shared.get()));
    EXPECT_EQ(shared.query().srq_limit, 0U);
    EXPECT_TRUE(passes(first, 3));
    EXPECT_TRUE(raises_nothing(hca));

    ASSERT_EQ(set_limit(2), 0);
    EXPECT_TRUE(passes(first, 4));
    EXPECT_TRUE(raises(hca, IBV_EVENT_SRQ_LIMIT_REACHED, shared.get()));
}

TEST_F(srq, qp_entering_error_reaches_its_last_wqe_and_flushes_none) {
    offer(2);
    first.to.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_LAST_WQE_REACHED, first.to.qp.get()));
    first.to.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(raises_nothing(hca));
    EXPECT_TRUE(stays_empty(first.to.cq));
    EXPECT_TRUE(passes(second, 0));
}

TEST_F(srq, receive_too_small_costs_one_receive_and_one_qp) {
    offer(2);
    first.from.qp.post({.pieces = {first.from.memory.piece(0, slot_bytes + 1)}});
    EXPECT_TRUE(completes(first.from.cq, IBV_WC_REM_INV_REQ_ERR));
    EXPECT_TRUE(completes(first.to.cq, IBV_WC_LOC_LEN_ERR, 0, first.to.qp.number()));
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_LAST_WQE_REACHED, first.to.qp.get()));
    EXPECT_TRUE(stays_empty(first.to.cq));
    EXPECT_TRUE(passes(second, 1));
}

TEST_F(srq, gets_back_the_slots_of_a_destroyed_qps_unread_completions) {
    offer(depth);
    for (std::uint64_t id = 0; id < 5; ++id) {
        send(first, id);
    }
    first.to.qp.destroy();
    EXPECT_EQ(offer(6), (posted{refusal(hca, ENOMEM), 5}));
    for (std::uint64_t id = 5; id < depth + 5; ++id) {
        ASSERT_TRUE(passes(second, id));
    }
}

TEST_F(srq, checks_keys_against_its_own_pd) {
    const owned<ibv_pd> pd = own(ibv_alloc_pd(hca.context()));
    const queue_pair elsewhere{
        pd.get(), first.to.cq.get(), first.to.cq.get(), {.srq = shared.get()}};
    first.from.qp.move_to(IBV_QPS_RESET);
    connect(first.from.qp, elsewhere);
    offer(1);
    send(first, 0);
    EXPECT_TRUE(completes(first.to.cq, IBV_WC_SUCCESS, 0, elsewhere.number()));
}

TEST_F(srq, serves_datagrams) {
    const endpoint end{hca, {.type = IBV_QPT_UD, .srq = shared.get()}};
    const owned<ibv_ah> own_port = hca.address_handle(hca.lid());
    end.qp.connect({});
    offer(1);
    fill(end.memory.bytes(), 1);
    end.qp.post(
        {.pieces = {end.memory.piece(0, 24)}, .to = {own_port.get(), end.qp.number()}, .flags = 0});
    EXPECT_EQ(end.cq.next().byte_len, slot_bytes);
    EXPECT_TRUE(holds_pattern(memory.bytes(grh_bytes, 24), 1));
}

// Each sender sends its own number, so a receive given to two of them would show.
TEST(contended_srq, gives_each_receive_to_one_of_several_processes) {
    constexpr std::uint64_t messages = 3000;
    const auto send_all = [](const channel& parent) {
        const device hca;
        const endpoint end{hca};
        end.qp.connect(parent.exchange(end.qp.address()));
        parent.await();
        for (std::uint64_t each = 0; each < messages; ++each) {
            set_word(end.memory, 0, (each << 24) + end.qp.number());
            end.qp.post({.pieces = {end.memory.piece(0, 8)}});
            ASSERT_TRUE(completes(end.cq));
        }
    };
    std::array senders{peer{send_all}, peer{send_all}, peer{send_all}};

    constexpr std::uint32_t depth = 200;
    const device hca;
    std::vector<std::byte> block(8 * depth);
    const region memory{hca.pd(), block};
    const shared_receive_queue shared{hca.pd(), depth, 1};
    const completion_queue cq{hca};
    std::vector<queue_pair> qps;
    std::map<std::uint32_t, std::uint64_t> next_word;
    for (const peer& sender : senders) {
        const queue_pair& qp =
            qps.emplace_back(hca.pd(), cq.get(), cq.get(), qp_options{.srq = shared.get()});
        const qp_address theirs = sender.exchange(qp.address());
        qp.connect(theirs);
        next_word[qp.number()] = theirs.qpn;
    }
    for (std::uint64_t slot = 0; slot < depth; ++slot) {
        shared.receive({memory.piece(8 * slot, 8)}, slot);
    }
    std::ranges::for_each(senders, &peer::notify);
    for (std::uint64_t each = 0; each < messages * senders.size(); ++each) {
        const ibv_wc received = cq.next();
        ASSERT_EQ(received.status, IBV_WC_SUCCESS);
        ASSERT_EQ(word_at(memory, 8 * received.wr_id), next_word.at(received.qp_num));
        next_word[received.qp_num] += 1U << 24;
        shared.receive({memory.piece(8 * received.wr_id, 8)}, received.wr_id);
    }
    for (peer& sender : senders) {
        sender.join();
    }
}

} // namespace
} // namespace uhca::test
