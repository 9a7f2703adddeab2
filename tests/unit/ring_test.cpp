// The payload ring, in a state that only the fabric's own memory can hold still.

#include "support/expect.h"
#include "support/status.h"
#include "unit/fabric_file.h"

namespace uhca::test {
namespace {

TEST(ring, a_poll_that_cannot_place_its_data_is_followed_by_another_event) {
    const device hca;
    const hca::fabric_memory fabric{fabric_file()};
    const auto self = static_cast<memory::process_id>(status().process(getpid())->id);
    os::cell<bool>& unmapping = fabric.state().memory.process(self).unmapping;

    const auto events = own(ibv_create_comp_channel(hca.context()));
    const completion_queue receives{hca, 16, events.get()};
    const endpoint sender{hca};
    const queue_pair receiver{hca.pd(), sender.cq.get(), receives.get()};
    connect(sender.qp, receiver);
    // Its owner cannot store to it, so that even this process's sends go through the ring.
    const buffer inbox{hca.pd(), page_bytes};
    must(mprotect(inbox.bytes().data(), page_bytes, PROT_READ), "mprotect");
    const auto take_event_and_arm = [&] {
        ibv_cq* source = nullptr;
        void* context = nullptr;
        must(ibv_get_cq_event(events.get(), &source, &context), "ibv_get_cq_event");
        ibv_ack_cq_events(source, 1);
        must(ibv_req_notify_cq(source, 0), "ibv_req_notify_cq");
    };

    must(ibv_req_notify_cq(receives.get(), 0), "ibv_req_notify_cq");
    fill(sender.memory.bytes(0, 8), 1);
    // The daemon places what lies in the ring for long, and so may win a round.
    bool was_held_up = false;
    for (int round = 0; round < 100 && !was_held_up; ++round) {
        receiver.receive({inbox.piece(0, 8)});
        sender.qp.post({.pieces = {sender.memory.piece(0, 8)}, .flags = 0});
        unmapping.set(true);
        ASSERT_TRUE(wait_readable(events->fd));
        take_event_and_arm();
        was_held_up = !receives.poll();
        unmapping.set(false);
    }
    ASSERT_TRUE(was_held_up);
    EXPECT_TRUE(wait_readable(events->fd));
    EXPECT_TRUE(completes(receives));
    EXPECT_TRUE(holds_pattern(inbox.bytes(0, 8), 1));
}

} // namespace
} // namespace uhca::test
