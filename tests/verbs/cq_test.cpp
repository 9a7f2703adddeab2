// Completion queues and their events.
#include "verbs/fixtures.h"

#include <csignal>
#include <fcntl.h>
#include <sys/time.h>

namespace uhca::test {
namespace {

// One CQ on a channel, and a QP that is connected to itself to fill it.
class cq : public testing::Test {
protected:
    [[nodiscard]] queue_pair producer_for(const completion_queue& sends,
                                          const completion_queue& receives) const {
        queue_pair made{hca.pd(), sends.get(), receives.get(), with_depth(256, 16)};
        made.connect(made.address());
        return made;
    }

    static void produce(const queue_pair& from, std::size_t count, std::uint64_t first_id = 0) {
        for (const request& each :
             numbered(count, request{.opcode = IBV_WR_RDMA_WRITE}, first_id)) {
            from.post(each);
        }
    }

    device hca;
    owned<ibv_comp_channel> events = own(ibv_create_comp_channel(hca.context()));
    completion_queue queue{hca, 15, events.get()};
    queue_pair qp = producer_for(queue, queue);
};

TEST_F(cq, is_at_least_as_large_as_asked) {
    for (const auto& [asked, granted] : {std::pair{1, 1}, {2, 3}, {127, 127}, {128, 255}}) {
        EXPECT_EQ(completion_queue(hca, asked).get()->cqe, granted);
    }
}

TEST_F(cq, needs_room_for_a_completion) {
    SKIP_IF_STOCK(hca, checks_no_size);
    EXPECT_EQ(error_of(ibv_create_cq(hca.context(), 0, nullptr, nullptr, 0)), EINVAL);
    EXPECT_EQ(ibv_resize_cq(queue.get(), 0), EINVAL);
}

TEST_F(cq, needs_a_completion_vector_that_exists) {
    const int vectors = hca.context()->num_comp_vectors;
    EXPECT_EQ(error_of(ibv_create_cq(hca.context(), 1, nullptr, nullptr, vectors - 1)), 0);
    EXPECT_EQ(error_of(ibv_create_cq(hca.context(), 1, nullptr, nullptr, vectors)), EINVAL);
    EXPECT_EQ(error_of(ibv_create_cq(hca.context(), 1, nullptr, nullptr, -1)), EINVAL);
}

TEST_F(cq, poll_takes_no_more_than_asked) {
    std::array<ibv_wc, 8> taken{};
    EXPECT_EQ(ibv_poll_cq(queue.get(), 8, taken.data()), 0);
    const std::uint32_t first_psn = qp.query().sq_psn;
    produce(qp, 5);
    ASSERT_TRUE(wait_until([&] { return ((qp.query().sq_psn - first_psn) & 0xffffff) == 5; }));
    EXPECT_EQ(ibv_poll_cq(queue.get(), 0, taken.data()), 0);
    EXPECT_EQ(ibv_poll_cq(queue.get(), 3, taken.data()), 3);
    EXPECT_EQ(ibv_poll_cq(queue.get(), 5, &taken[3]), 2);
    for (std::uint64_t id = 0; id < 5; ++id) {
        EXPECT_EQ(taken.at(id).wr_id, id);
    }
}

TEST_F(cq, can_be_filled_at_every_position_of_its_ring) {
    for (int lap = 0; lap < 20; ++lap) {
        produce(qp, 15);
        ASSERT_TRUE(complete_in_order(queue, 15));
    }
    EXPECT_TRUE(raises_nothing(hca));
}

TEST_F(cq, takes_only_the_queue_that_names_it) {
    const completion_queue receives{hca};
    const queue_pair split = producer_for(queue, receives);
    split.receive({}, 1);
    split.post({.id = 2});
    EXPECT_TRUE(completes(receives, IBV_WC_SUCCESS, 1));
    EXPECT_TRUE(completes(queue, IBV_WC_SUCCESS, 2));
    EXPECT_EQ(ibv_destroy_cq(receives.get()), EBUSY);
}

TEST_F(cq, in_use_cannot_be_destroyed_and_nor_can_its_channel) {
    ASSERT_EQ(ibv_destroy_cq(queue.get()), EBUSY);
    ASSERT_EQ(ibv_destroy_comp_channel(events.get()), EBUSY);
    produce(qp, 1);
    EXPECT_TRUE(completes(queue));
}

TEST_F(cq, loses_the_completions_of_a_qp_that_is_reset_or_destroyed_and_no_others) {
    for (int round = 0; round < 8; ++round) {
        queue_pair leaving = producer_for(queue, queue);
        for (std::uint64_t id = 0; id < 7; ++id) {
            produce(leaving, 1, 100);
            produce(qp, 1, id);
        }
        if (round % 2 == 0) {
            leaving.move_to(IBV_QPS_RESET);
        } else {
            leaving.destroy();
        }
        produce(qp, 8, 7); // the room is free again
        ASSERT_TRUE(complete_in_order(queue, 15));
        ASSERT_FALSE(queue.poll());
    }
}

TEST_F(cq, overrun_is_fatal_to_it_and_to_its_qps_only) {
    const completion_queue elsewhere{hca};
    const queue_pair idle = producer_for(elsewhere, queue);
    const queue_pair unrelated = producer_for(elsewhere, elsewhere);
    produce(qp, 16);

    EXPECT_TRUE(raises(hca, IBV_EVENT_CQ_ERR, queue.get()));
    std::vector<const ibv_qp*> fatal;
    for (int each = 0; each < 2; ++each) {
        const ibv_async_event event = hca.next_event().value_or(ibv_async_event{});
        EXPECT_EQ(event.event_type, IBV_EVENT_QP_FATAL);
        fatal.push_back(event.element.qp);
    }
    EXPECT_TRUE(std::ranges::is_permutation(fatal, std::array{qp.get(), idle.get()}));
    EXPECT_TRUE(raises_nothing(hca));
    EXPECT_EQ(qp.state(), IBV_QPS_ERR);
    EXPECT_EQ(idle.state(), IBV_QPS_ERR);
    EXPECT_TRUE(complete_in_order(queue, 15));

    produce(unrelated, 1);
    EXPECT_TRUE(completes(elsewhere));
}

TEST_F(cq, overrun_by_receives_is_fatal_too) {
    const completion_queue small{hca, 1};
    const queue_pair receiving{hca.pd(), small.get(), small.get()};
    qp.move_to(IBV_QPS_RESET);
    connect(qp, receiving, {.timeout = 8});
    post_all(receiving, numbered(2, receive_request{}));
    post_all(qp, numbered(2, request{}));
    EXPECT_TRUE(raises(hca, IBV_EVENT_CQ_ERR, small.get()));
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_FATAL, receiving.get()));
    EXPECT_TRUE(completes(small, IBV_WC_SUCCESS, 0));
}

TEST_F(cq, resize_keeps_unread_completions_wherever_they_lie) {
    for (std::size_t advance = 0; advance < 20; ++advance) {
        for (const int size : {63, 7, 31, 15}) {
            produce(qp, advance % 8);
            ASSERT_TRUE(complete_in_order(queue, advance % 8));
            const std::size_t unread = 1 + advance % 7;
            produce(qp, unread);
            ASSERT_EQ(ibv_resize_cq(queue.get(), size), 0);
            ASSERT_EQ(queue.get()->cqe, size);
            produce(qp, size - unread, unread);
            ASSERT_TRUE(complete_in_order(queue, size)) << "size " << size << ", step " << advance;
        }
    }
    EXPECT_TRUE(raises_nothing(hca));
}

TEST_F(cq, resize_keeps_the_data_of_unread_receives) {
    const buffer source{hca.pd(), page_bytes};
    std::vector<std::byte> block(80);
    const region destination{hca.pd(), block};
    fill(source.bytes(), 1);
    produce(qp, 13);
    ASSERT_TRUE(complete_in_order(queue, 13));
    for (std::size_t each = 0; each < 10; ++each) {
        qp.receive({destination.piece(8 * each, 8)}, each);
        qp.post({.pieces = {source.piece(8 * each, 8)}, .flags = 0});
    }
    ASSERT_EQ(ibv_resize_cq(queue.get(), 100), 0);
    EXPECT_TRUE(complete_in_order(queue, 10));
    EXPECT_TRUE(holds_pattern(block, 1));
}

TEST_F(cq, resize_refuses_to_drop_completions_or_pass_the_limit) {
    produce(qp, 8);
    EXPECT_EQ(ibv_resize_cq(queue.get(), 7), EINVAL);
    EXPECT_EQ(ibv_resize_cq(queue.get(), hca.attributes().max_cqe + 1), EINVAL);
    produce(qp, 7, 8);
    EXPECT_TRUE(complete_in_order(queue, 15));
}

// Reads and acknowledges one event. Null if none comes.
ibv_cq* next_event(ibv_comp_channel* events, clock::duration limit = patience) {
    ibv_cq* source = nullptr;
    void* user_data = nullptr;
    if (wait_readable(events->fd, limit)) {
        must(ibv_get_cq_event(events, &source, &user_data), "ibv_get_cq_event");
        ibv_ack_cq_events(source, 1);
    }
    return source;
}

class cq_event : public cq {
protected:
    static constexpr int solicited_only = 1;

    void arm(int mode = 0) { must(ibv_req_notify_cq(queue.get(), mode), "ibv_req_notify_cq"); }
    bool fires() { return next_event(events.get()) == queue.get(); }
    bool is_quiet() { return next_event(events.get(), glance) == nullptr; }

    void message(unsigned flags, ibv_wr_opcode opcode = IBV_WR_SEND) {
        qp.receive({});
        qp.post({.opcode = opcode, .flags = flags});
    }
};

TEST_F(cq_event, needs_arming) {
    produce(qp, 1);
    EXPECT_TRUE(is_quiet());
}

TEST_F(cq_event, comes_once_for_each_arming) {
    for (int round = 0; round < 6; ++round) { // past the wrap of Arbel's two-bit sequence
        arm();
        arm();
        produce(qp, 2);
        ASSERT_TRUE(fires());
        produce(qp, 1, 2);
        ASSERT_TRUE(is_quiet());
        ASSERT_TRUE(complete_in_order(queue, 3));
    }
}

TEST_F(cq_event, does_not_come_for_completions_already_polled) {
    produce(qp, 3);
    EXPECT_TRUE(complete_in_order(queue, 3));
    arm();
    EXPECT_TRUE(is_quiet());
}

// As on Mellanox's cards. perftest's -e depends on it, since it polls only once for each event.
TEST_F(cq_event, comes_at_each_arming_while_completions_are_unread) {
    produce(qp, 2);
    for (int unread = 2; unread > 0; --unread) {
        arm();
        EXPECT_TRUE(fires());
        EXPECT_TRUE(completes(queue));
    }
    arm();
    EXPECT_TRUE(is_quiet());
}

// Programs arm before they poll. perftest's latency tests overrun their queues on surplus events.
TEST_F(cq_event, comes_once_for_a_completion_that_is_unread_at_the_next_arming) {
    arm();
    for (int round = 0; round < 3; ++round) {
        produce(qp, 1);
        EXPECT_TRUE(fires());
        arm();
        EXPECT_TRUE(is_quiet());
        EXPECT_TRUE(completes(queue));
    }
}

TEST_F(cq_event, solicited_only_waits_for_a_solicited_receive) {
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
        arm(solicited_only);
        message(IBV_SEND_SIGNALED, opcode);
        qp.post({.opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED | IBV_SEND_SOLICITED});
        EXPECT_TRUE(is_quiet());
        message(IBV_SEND_SOLICITED, opcode);
        EXPECT_TRUE(fires());
        for (int each = 0; each < 4; ++each) {
            EXPECT_TRUE(completes(queue));
        }
    }
}

TEST_F(cq_event, solicited_only_also_comes_for_an_error) {
    qp.receive({});
    arm(solicited_only);
    qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(fires());
}

TEST_F(cq_event, arming_for_any_overrides_solicited_only_in_either_order) {
    for (const int first : {0, solicited_only}) {
        arm(first);
        arm(solicited_only - first);
        produce(qp, 1);
        EXPECT_TRUE(fires());
        EXPECT_TRUE(completes(queue));
    }
}

TEST_F(cq_event, stays_armed_across_a_resize) {
    arm();
    ASSERT_EQ(ibv_resize_cq(queue.get(), 100), 0);
    produce(qp, 1);
    EXPECT_TRUE(fires());
}

TEST_F(cq_event, names_its_cq_on_a_shared_channel) {
    const completion_queue second{hca, 15, events.get()};
    const queue_pair its_qp = producer_for(second, second);
    arm();
    must(ibv_req_notify_cq(second.get(), 0), "ibv_req_notify_cq");
    produce(its_qp, 1);
    EXPECT_EQ(next_event(events.get()), second.get());
    produce(qp, 1);
    EXPECT_TRUE(fires());
}

// libibverbs would otherwise wait for an acknowledgement, or follow a pointer to a freed object.
TEST_F(cq_event, unread_vanishes_with_its_cq) {
    arm();
    produce(qp, 16);
    ASSERT_TRUE(wait_readable(events->fd));
    ASSERT_TRUE(wait_readable(hca.context()->async_fd));
    qp.destroy();
    queue = completion_queue{hca};
    EXPECT_FALSE(wait_readable(events->fd, glance));
    EXPECT_FALSE(wait_readable(hca.context()->async_fd, glance));
}

class event_wait : public cq_event {
protected:
    void expect_both_waits_to_fail(int error) {
        ibv_cq* source = nullptr;
        void* user_data = nullptr;
        arm();
        EXPECT_EQ(ibv_get_cq_event(events.get(), &source, &user_data), -1);
        EXPECT_EQ(errno, error);
        ibv_async_event event{};
        EXPECT_EQ(ibv_get_async_event(hca.context(), &event), -1);
        EXPECT_EQ(errno, error);
    }
};

TEST_F(event_wait, on_a_non_blocking_descriptor_gives_eagain) {
    ASSERT_EQ(fcntl(events->fd, F_SETFL, O_NONBLOCK), 0);
    ASSERT_EQ(fcntl(hca.context()->async_fd, F_SETFL, O_NONBLOCK), 0);
    expect_both_waits_to_fail(EAGAIN);
}

TEST_F(event_wait, is_interrupted_by_a_signal) {
    struct sigaction handled{};
    struct sigaction before{};
    handled.sa_handler = [](int) {};
    ASSERT_EQ(sigaction(SIGALRM, &handled, &before), 0);
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    const itimerval never{};
    setitimer(ITIMER_REAL, &every_millisecond, nullptr);
    expect_both_waits_to_fail(EINTR);
    // The signals must not disturb commands either.
    for (int each = 0; each < 300; ++each) {
        EXPECT_EQ(qp.state(), IBV_QPS_RTS);
    }
    setitimer(ITIMER_REAL, &never, nullptr);
    sigaction(SIGALRM, &before, nullptr);

    produce(qp, 1);
    EXPECT_TRUE(fires());
}

// Each end answers the other's message and then sleeps, so one lost wake-up stops both.
TEST(event_loop, loses_no_wake_up) {
    const auto play = [](const channel& other, bool serves) {
        constexpr std::uint64_t rounds = 100'000;
        const device hca;
        const owned<ibv_comp_channel> events = own(ibv_create_comp_channel(hca.context()));
        const completion_queue sends{hca};
        const completion_queue receives{hca, 15, events.get()};
        const queue_pair qp{hca.pd(), sends.get(), receives.get()};
        qp.connect(other.exchange(qp.address()));
        qp.receive({});
        other.meet();
        if (serves) {
            qp.post({});
        }
        for (std::uint64_t round = 0; round < rounds;) {
            must(ibv_req_notify_cq(receives.get(), 0), "ibv_req_notify_cq");
            if (const std::optional<ibv_wc> ball = receives.poll()) {
                ASSERT_EQ(ball->status, IBV_WC_SUCCESS);
                ASSERT_EQ(ball->wr_id, round);
                qp.receive({}, ++round);
                qp.post({});
                ASSERT_TRUE(completes(sends));
            } else {
                ASSERT_EQ(next_event(events.get()), receives.get()) << "in round " << round;
            }
        }
        other.meet();
    };
    peer child{[&](const channel& parent) { play(parent, false); }};
    play(child, true);
    child.join();
}

} // namespace
} // namespace uhca::test
