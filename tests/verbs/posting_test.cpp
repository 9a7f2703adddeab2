// Work queues: what a post accepts, rings that wrap, long lists, and flushing.
#include "verbs/fixtures.h"

#include <random>

namespace uhca::test {
namespace {

class posting : public loopback {
protected:
    // Sends `count` messages in one list to as many receives in one list, and checks each.
    verdict list_arrives(std::size_t count) {
        constexpr std::size_t length = 24;
        const std::size_t header = sender.qp.get()->qp_type == IBV_QPT_UD ? grh_bytes : 0;
        std::vector<request> sends = numbered(count, to_receiver(IBV_WR_SEND), _next_id);
        std::vector<receive_request> receives = numbered(count, receive_request{}, _next_id);
        for (std::size_t each = 0; each < count; ++each) {
            // Neighbours differ in opcode and size, which a WQE's predecessor must get right.
            const std::size_t at = each * length;
            const bool split = (_next_id + each) % 3 == 0;
            sends[each].opcode = split ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
            sends[each].pieces = cut(sender.memory, at, length, split);
            receives[each].pieces = cut(receiver.memory, at, length, (_next_id + each) % 2 == 0);
            if (header != 0) {
                receives[each].pieces.insert(receives[each].pieces.begin(),
                                             receiver.memory.piece(count * length, header));
            }
        }
        fill(sender.memory.bytes(0, count * length), _next_id);
        post_all(receiver.qp, receives);
        post_all(sender.qp, sends);
        const std::uint64_t first = std::exchange(_next_id, _next_id + count);
        for (const endpoint* end : {&sender, &receiver}) {
            if (verdict done = complete_in_order(end->cq, count, IBV_WC_SUCCESS, first); !done) {
                return done;
            }
        }
        return holds_pattern(receiver.memory.bytes(0, count * length), first);
    }

    // The request is refused in the middle of a list, and harms neither its neighbours nor the
    // queue.
    void expect_refusal(const request& wrong) {
        receiver.qp.receive({receiver.memory.whole()});
        const request good = to_receiver(IBV_WR_SEND);
        EXPECT_EQ(sender.qp.try_post(std::array{good, wrong, good}), (posted{EINVAL, 1}));
        EXPECT_TRUE(completes(sender.cq));
        EXPECT_TRUE(completes(receiver.cq));
        EXPECT_TRUE(list_arrives(3));
    }

private:
    static std::vector<ibv_sge> cut(const region& memory, std::size_t at, std::size_t length,
                                    bool split) {
        return split ? std::vector{memory.piece(at, 5), memory.piece(at + 5, length - 5)}
                     : std::vector{memory.piece(at, length)};
    }

    std::uint64_t _next_id = 0;
};

TEST_F(posting, list_one_longer_than_the_queue_is_refused_at_its_last_entry) {
    for (const std::uint32_t asked : {1, 5, 256, 300}) {
        link(with_depth(asked, asked));
        const std::size_t depth = sender.qp.granted().max_send_wr;
        const posted all_but_one{refusal(hca, ENOMEM), depth};
        EXPECT_EQ(receiver.qp.try_receive(numbered(depth + 1, receive_request{})), all_but_one);
        EXPECT_EQ(sender.qp.try_post(numbered(depth + 1, request{})), all_but_one);
        EXPECT_TRUE(complete_in_order(sender.cq, depth));
        EXPECT_TRUE(complete_in_order(receiver.cq, depth));
        EXPECT_TRUE(list_arrives(depth));
    }
}

TEST_F(posting, slots_are_freed_by_polling_a_later_completion) {
    link(with_depth(4, 0));
    std::vector<request> list = numbered(4, request{.opcode = IBV_WR_RDMA_WRITE, .flags = 0});
    list[2].flags = IBV_SEND_SIGNALED;
    post_all(sender.qp, list);
    EXPECT_EQ(sender.qp.try_post(list), (posted{refusal(hca, ENOMEM), 0}));
    EXPECT_TRUE(completes(sender.cq, IBV_WC_SUCCESS, 2));
    EXPECT_FALSE(sender.cq.poll());
    EXPECT_EQ(sender.qp.try_post(list), (posted{refusal(hca, ENOMEM), 3}));
}

TEST_F(posting, qp_that_signals_all_needs_no_flag) {
    link({.signal_all = true});
    post_all(sender.qp, numbered(3, request{.opcode = IBV_WR_RDMA_WRITE, .flags = 0}));
    EXPECT_TRUE(complete_in_order(sender.cq, 3));
}

TEST_F(posting, queue_of_depth_zero_takes_nothing_and_leaves_the_other_working) {
    for (const ibv_qp_type type : all_types) {
        sender.qp = {hca.pd(), sender.cq.get(), sender.cq.get(), {type, {4, 0, 1, 0, 0}}};
        receiver.qp = {hca.pd(), receiver.cq.get(), receiver.cq.get(), {type, {0, 4, 0, 1, 0}}};
        connect(sender.qp, receiver.qp);
        EXPECT_EQ(sender.qp.try_receive({}, 0), refusal(hca, ENOMEM));
        EXPECT_EQ(receiver.qp.try_post(to_receiver(IBV_WR_SEND)), refusal(hca, ENOMEM));
        EXPECT_TRUE(link_works());
    }
}

TEST_F(posting, full_rings_wrap_at_every_position) {
    for (const ibv_qp_type type : all_types) {
        for (const std::uint32_t asked : {1, 2, 5, 8}) {
            qp_options options = with_depth(asked, asked);
            options.type = type;
            link(options);
            const std::size_t depth = sender.qp.granted().max_send_wr;
            for (std::size_t shift = 0; shift <= depth; ++shift) {
                ASSERT_TRUE(list_arrives(depth)) << "type " << type << ", depth " << depth;
                ASSERT_TRUE(list_arrives(1));
            }
        }
    }
}

// On Tavor the post that fills a ring wipes the link to its oldest WQE.
TEST_F(posting, ring_filled_by_single_posts_while_it_waits_loses_nothing) {
    for (const std::uint32_t depth : {1, 4}) {
        link(with_depth(depth, depth));
        for (std::uint64_t id = 0; id < 3 * depth; id += depth) {
            for (const request& each : numbered(depth, to_receiver(IBV_WR_SEND), id)) {
                sender.qp.post(each);
            }
            post_all(receiver.qp, numbered(depth, receive_request{{receiver.memory.whole()}}, id));
            ASSERT_TRUE(complete_in_order(sender.cq, depth, IBV_WC_SUCCESS, id));
            ASSERT_TRUE(complete_in_order(receiver.cq, depth, IBV_WC_SUCCESS, id));
        }
    }
}

TEST_F(posting, many_doorbells_can_wait_behind_one_send) {
    constexpr std::size_t depth = 2048;
    link(with_depth(depth, 1));
    sender.qp.post({.id = 0});
    for (const request& each : numbered(depth - 1, to_receiver(IBV_WR_RDMA_WRITE), 1)) {
        sender.qp.post(each);
    }
    receiver.qp.receive({});
    EXPECT_TRUE(complete_in_order(sender.cq, depth));
}

TEST_F(posting, lists_longer_than_one_doorbell_arrive_whole) {
    link(with_depth(1000, 1000));
    for (const std::size_t count : {254, 255, 256, 257, 510, 511, 512, 513, 1000}) {
        ASSERT_TRUE(list_arrives(count)) << count;
    }
}

TEST_F(posting, sixteen_bit_counters_wrap) {
    link(with_depth(1000, 1000));
    for (int round = 0; round < 67; ++round) {
        ASSERT_TRUE(list_arrives(999)) << "round " << round;
    }
}

TEST_F(posting, too_many_pieces_are_refused) {
    SKIP_IF_STOCK(hca, keeps_refused_request);
    link();
    const ibv_qp_cap& granted = sender.qp.granted();
    const ibv_sge byte = sender.memory.piece(0, 1);
    expect_refusal({.pieces = std::vector(granted.max_send_sge + 1, byte)});
    EXPECT_EQ(receiver.qp.try_receive(std::vector(granted.max_recv_sge + 1, byte)), EINVAL);
    EXPECT_TRUE(list_arrives(3));
}

TEST_F(posting, negative_piece_count_is_refused) {
    SKIP_IF_STOCK(hca, checks_no_request);
    link();
    ibv_send_wr send{.num_sge = -1, .opcode = IBV_WR_SEND};
    ibv_send_wr* bad_send = nullptr;
    EXPECT_EQ(ibv_post_send(sender.qp.get(), &send, &bad_send), EINVAL);
    ibv_recv_wr receive{.num_sge = -1};
    ibv_recv_wr* bad_receive = nullptr;
    EXPECT_EQ(ibv_post_recv(receiver.qp.get(), &receive, &bad_receive), EINVAL);
    EXPECT_TRUE(list_arrives(3));
}

TEST_F(posting, inline_pieces_one_byte_too_long_in_all_are_refused) {
    SKIP_IF_STOCK(hca, keeps_refused_request);
    link();
    const std::uint32_t room = sender.qp.granted().max_inline_data;
    for (const std::uint32_t second : {room - 9, 0U - 10}) { // the latter sum wraps to 0
        expect_refusal({.pieces = {sender.memory.piece(0, 10), sender.memory.piece(0, second)},
                        .flags = IBV_SEND_INLINE});
    }
}

TEST_F(posting, opcode_that_the_qp_cannot_do_is_refused) {
    SKIP_IF_STOCK(hca, checks_no_request);
    const std::vector<std::pair<ibv_qp_type, std::vector<ibv_wr_opcode>>> impossible{
        {IBV_QPT_RC, {IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV, IBV_WR_TSO, IBV_WR_DRIVER1}},
        {IBV_QPT_UC, {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD}},
        {IBV_QPT_UD, {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ}}};
    for (const auto& [type, opcodes] : impossible) {
        link({.type = type});
        for (const ibv_wr_opcode opcode : opcodes) {
            expect_refusal(to_receiver(opcode));
        }
    }
}

TEST_F(posting, read_or_atomic_cannot_be_inline) {
    SKIP_IF_STOCK(hca, checks_no_request);
    link();
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        request work = to_receiver(opcode);
        work.flags |= IBV_SEND_INLINE;
        expect_refusal(work);
    }
}

TEST_F(posting, datagram_needs_an_address) {
    SKIP_IF_STOCK(hca, checks_no_request);
    link({.type = IBV_QPT_UD});
    expect_refusal({});
}

class flushing : public posting {
protected:
    // Posts lists of these sizes, of unsignalled sends or of receives, and returns their total.
    template <typename Request>
    std::size_t post_lists(const std::vector<std::size_t>& sizes, const Request& model,
                           std::uint64_t first_id = 0) {
        std::size_t total = 0;
        for (const std::size_t size : sizes) {
            post_all(sender.qp, numbered(size, model, first_id + total));
            total += size;
        }
        return total;
    }

    verdict flush_once(std::size_t count, std::uint64_t first_id = 0) {
        verdict flushed = complete_in_order(sender.cq, count, IBV_WC_WR_FLUSH_ERR, first_id);
        return flushed ? stays_empty(sender.cq, {}) : flushed;
    }

    // A Tavor's CQE stands for a whole run of WQEs, so the shape of the lists matters.
    const std::vector<std::vector<std::size_t>> shapes{{1}, {3}, {1, 1, 1}, {3, 1, 4}, {8}, {2, 6}};
    const request quiet_send{.flags = 0};
};

TEST_F(flushing, error_state_flushes_each_waiting_send_once) {
    for (const auto& shape : shapes) {
        link(with_depth(8, 8));
        ASSERT_TRUE(list_arrives(5)); // so that the run wraps
        const std::size_t count = post_lists(shape, quiet_send);
        sender.qp.move_to(IBV_QPS_ERR);
        EXPECT_TRUE(flush_once(count)) << testing::PrintToString(shape);
    }
    EXPECT_TRUE(raises_nothing(hca));
}

TEST_F(flushing, error_state_flushes_each_posted_receive_once) {
    for (const auto& shape : shapes) {
        link(with_depth(8, 8));
        const std::size_t count = post_lists(shape, receive_request{});
        sender.qp.move_to(IBV_QPS_ERR);
        EXPECT_TRUE(flush_once(count)) << testing::PrintToString(shape);
    }
}

TEST_F(flushing, receives_flush_from_init_and_rtr_too) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR}) {
        sender.qp.move_to(IBV_QPS_RESET);
        sender.qp.connect(receiver.qp.address(), {}, state);
        post_lists({2}, receive_request{});
        sender.qp.move_to(IBV_QPS_ERR);
        EXPECT_TRUE(flush_once(2));
    }
}

TEST_F(flushing, post_in_the_error_state_succeeds_and_flushes_once) {
    link(with_depth(8, 8));
    sender.qp.move_to(IBV_QPS_ERR);
    for (const auto& shape : shapes) {
        EXPECT_TRUE(flush_once(post_lists(shape, quiet_send))) << testing::PrintToString(shape);
        EXPECT_TRUE(flush_once(post_lists(shape, receive_request{})))
            << testing::PrintToString(shape);
    }
    EXPECT_EQ(sender.qp.state(), IBV_QPS_ERR);
}

TEST_F(flushing, posts_between_the_polls_of_a_run_flush_once) {
    link(with_depth(8, 8));
    sender.qp.move_to(IBV_QPS_ERR);
    std::mt19937_64 random{seed()};
    const auto interleave = [&](const auto& model) {
        std::uint64_t posted_so_far = 0;
        std::uint64_t polled = 0;
        while (polled < 500) {
            if (const std::size_t more = random() % (9 - (posted_so_far - polled)); more != 0) {
                posted_so_far += post_lists({more}, model, posted_so_far);
            }
            const std::size_t taken = random() % (posted_so_far - polled + 1);
            ASSERT_TRUE(complete_in_order(sender.cq, taken, IBV_WC_WR_FLUSH_ERR, polled));
            polled += taken;
        }
        EXPECT_TRUE(flush_once(posted_so_far - polled, polled));
    };
    interleave(quiet_send);
    interleave(receive_request{});
}

TEST_F(flushing, fault_at_any_place_in_a_list_flushes_the_rest_once) {
    for (std::size_t place = 0; place < 5; ++place) {
        link(with_depth(8, 8));
        std::vector<request> list = numbered(5, to_receiver(IBV_WR_RDMA_WRITE));
        list[place].pieces.front().lkey = bad_key;
        post_all(sender.qp, list);
        post_lists({2, 1}, quiet_send, 5);
        EXPECT_TRUE(complete_in_order(sender.cq, place));
        EXPECT_TRUE(completes(sender.cq, IBV_WC_LOC_PROT_ERR, place));
        EXPECT_TRUE(flush_once(7 - place, place + 1));
    }
}

TEST_F(flushing, long_lists_flush_once) {
    link(with_depth(1000, 1000));
    const std::size_t count = post_lists({600, 1, 300}, quiet_send);
    sender.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(flush_once(count));
    EXPECT_TRUE(flush_once(post_lists({600, 1, 300}, receive_request{})));
}

} // namespace
} // namespace uhca::test
