// Promise 4: work progresses while its owner sleeps, spins without calling verbs, or is stopped in
// a debugger. A process that is stopped inside a verbs call is in interruption_test.cpp.
#include "rig.h"

namespace uhca::test {
namespace {

constexpr std::size_t slot = page_bytes; // the owner's memory has one for each kind of request
constexpr std::size_t large_bytes = 3000;

// The other process owns the memory here, and has posted two receives.
struct absent_owner {
    explicit absent_owner(way by) : memory(offer(link.far, by, 6 * slot)) {
        link.far([](station& self) {
            fill(self.memory.value().bytes(0, slot), 1);
            self.end.qp.receive({self.memory->piece(3 * slot, slot)});
            self.end.qp.receive({self.memory->piece(4 * slot, slot)});
        });
    }

    void expect_every_request_to_complete() const {
        const station& near = link.near;
        EXPECT_EQ(near.perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, memory + slot), IBV_WC_SUCCESS);
        EXPECT_EQ(near.perform(IBV_WR_RDMA_READ, slot, memory), IBV_WC_SUCCESS);
        EXPECT_TRUE(holds_pattern(near.bytes(slot), 1));
        EXPECT_EQ(near.perform(IBV_WR_RDMA_WRITE, slot, memory + (2 * slot)), IBV_WC_SUCCESS);
        EXPECT_EQ(near.perform(IBV_WR_SEND, large_bytes), IBV_WC_SUCCESS);
        // Last, so that nothing behind it empties the ring.
        EXPECT_EQ(near.perform(IBV_WR_SEND, small_bytes), IBV_WC_SUCCESS);
    }

    void expect_all_to_have_arrived() const {
        link.far([](station& self) {
            EXPECT_EQ(self.end.cq.next().byte_len, large_bytes);
            EXPECT_EQ(self.end.cq.next().byte_len, small_bytes);
            const target& mine = self.memory.value();
            EXPECT_EQ(live<std::uint64_t>(mine.bytes(), slot), 1);
            EXPECT_TRUE(holds_pattern(mine.bytes(2 * slot, slot), 1));
            EXPECT_TRUE(holds_pattern(mine.bytes(3 * slot, large_bytes), 1));
            EXPECT_TRUE(holds_pattern(mine.bytes(4 * slot, small_bytes), 1));
        });
    }

    rig link;
    remote_memory memory;
};

// Between tasks it sleeps in poll(2).
PROMISE_BY(every_way, promise4_work_progresses, while_the_target_sleeps) {
    const absent_owner it{by};
    it.expect_every_request_to_complete();
    it.expect_all_to_have_arrived();
}

// On the buffer of the small send, which it therefore never takes from the ring itself.
PROMISE_BY(every_way, promise4_work_progresses, while_the_target_spins) {
    const absent_owner it{by};
    const auto arrived = it.link.far.start([](station& self) {
        const byte_span bytes = self.memory.value().bytes(4 * slot, small_bytes);
        return spin_until(bytes, pattern(small_bytes, 1).back());
    });
    it.expect_every_request_to_complete();
    EXPECT_TRUE(arrived());
    it.expect_all_to_have_arrived();
}

PROMISE_BY(every_way, promise4_work_progresses, while_the_target_is_stopped) {
    const absent_owner it{by};
    it.link.far.stop();
    it.expect_every_request_to_complete();
    it.link.far.resume();
    it.expect_all_to_have_arrived();
}

// The other process posts four requests, which `unblock` allows to run only once it is stopped.
void expect_stopped_requester_to_be_served(const rig& link, way by,
                                           const std::function<void()>& unblock) {
    const target memory{link.hca(), by};
    fill(memory.bytes(slot, slot), 2);
    offer(link.far, by);
    link.far([remote = memory.remote()](station& self) {
        const target& mine = self.memory.value();
        fill(mine.bytes(0, slot), 1);
        self.end.qp.post({IBV_WR_SEND, {mine.piece(0, slot)}});
        self.end.qp.post({IBV_WR_RDMA_READ, {mine.piece(slot, slot)}, remote + slot});
        self.end.qp.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                          .pieces = {mine.piece(2 * slot, 8)},
                          .remote = remote + (2 * slot),
                          .compare_add = 1});
        self.end.qp.post({IBV_WR_RDMA_WRITE,
                          {mine.piece(slot, slot)},
                          remote + (3 * slot),
                          {},
                          0,
                          IBV_SEND_SIGNALED | IBV_SEND_FENCE});
    });
    link.far.stop();
    unblock();
    link.near.end.qp.receive({memory.piece(0, slot)});
    EXPECT_TRUE(completes(link.near.end.cq));
    EXPECT_TRUE(holds_pattern(memory.bytes(0, slot), 1));
    // These bytes have been to the stopped process's memory and back.
    EXPECT_TRUE(wait_until([&] { return bool{holds_pattern(memory.bytes(3 * slot, slot), 2)}; }));

    link.far.resume();
    link.far([](station& self) {
        for (int n = 0; n < 4; ++n) {
            EXPECT_TRUE(completes(self.end.cq));
        }
        EXPECT_TRUE(stays_empty(self.end.cq));
    });
    EXPECT_EQ(live<std::uint64_t>(memory.bytes(), 2 * slot), 1);
}

PROMISE_BY(region_ways, promise4_work_progresses, for_a_stopped_sender_that_found_no_receive) {
    expect_stopped_requester_to_be_served(rig{}, by, [] {});
}

PROMISE_BY(region_ways, promise4_work_progresses, for_a_stopped_sender_whose_peer_was_not_ready) {
    const rig link;
    link.near.end.qp.move_to(IBV_QPS_RESET);
    const qp_address theirs = link.far([ours = link.near.end.qp.address()](station& self) {
        self.end.qp.move_to(IBV_QPS_RESET);
        self.end.qp.connect(ours, {.timeout = 16}); // a quarter of a second, eight times
        return self.end.qp.address();
    });
    expect_stopped_requester_to_be_served(link, by, [&] { link.near.end.qp.connect(theirs); });
}

} // namespace
} // namespace uhca::test
