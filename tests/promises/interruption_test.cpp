// Promise 4 for a process that is stopped inside a verbs call, and promise 5 for one that is killed
// at any instruction.
#include "os/names.h"
#include "rig.h"
#include "support/command.h"
#include "support/leaks.h"
#include "support/settings.h"
#include "tracer.h"

#include <csignal>
#include <fstream>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr const char* stopped_suite = "promise4_a_stopped_call_delays_only_its_queues";
constexpr const char* killed_suite = "promise5_a_killed_process_wedges_no_other";

// What must go on wherever another process stands: `link` shares no queue or region with it.
void expect_unrelated_work_to_go_on(const rig& link) {
    const endpoint fresh{link.hca()};
    fresh.qp.connect(fresh.qp.address());
    EXPECT_TRUE(link.works(fresh.memory));
    EXPECT_EQ(link.far_does(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, fresh.memory.remote()), IBV_WC_SUCCESS);
    link.near.end.qp.receive({link.near.end.memory.piece(0, small_bytes)});
    EXPECT_EQ(link.far_does(IBV_WR_SEND, small_bytes), IBV_WC_SUCCESS);
    EXPECT_TRUE(completes(link.near.end.cq));
    EXPECT_NE(status().process(getpid()), nullptr);
}

// Delivery

struct delivery {
    const char* name;
    ibv_wr_opcode opcode;
    ibv_qp_type type = IBV_QPT_RC;
    bool srq = false;
    bool armed = false;
    bool reserved = false; // the victim has sent so often that it takes the claims without locking

    [[nodiscard]] bool consumes_receive() const {
        return opcode == IBV_WR_SEND || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    [[nodiscard]] bool writes() const {
        return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    [[nodiscard]] bool adds() const { return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD; }
    // Whether both senders draw on one queue of receives.
    [[nodiscard]] bool shares_receives() const { return srq || type == IBV_QPT_UD; }
};

constexpr std::array deliveries{
    delivery{"send", IBV_WR_SEND},
    delivery{.name = "send_to_an_armed_cq", .opcode = IBV_WR_SEND, .armed = true},
    delivery{.name = "send_to_an_srq", .opcode = IBV_WR_SEND, .srq = true},
    delivery{.name = "send_to_an_armed_srq", .opcode = IBV_WR_SEND, .srq = true, .armed = true},
    delivery{
        .name = "send_on_reserved_claims", .opcode = IBV_WR_SEND, .srq = true, .reserved = true},
    delivery{"datagram", IBV_WR_SEND, IBV_QPT_UD},
    delivery{"write", IBV_WR_RDMA_WRITE},
    delivery{"write_with_immediate", IBV_WR_RDMA_WRITE_WITH_IMM},
    delivery{"read", IBV_WR_RDMA_READ},
    delivery{"atomic", IBV_WR_ATOMIC_FETCH_AND_ADD},
};

// The receiver's memory is cut into slots: the counter, what is read, one for each message that is
// written, and one for each receive. Message n has the pattern for n, and n more than the least
// length, so that a completion says which message it is for.
constexpr std::size_t slot_bytes = 256;
constexpr std::size_t message_count = 8;
constexpr std::size_t read_slot = 1;
constexpr std::size_t first_write_slot = 2;
constexpr std::size_t first_receive_slot = first_write_slot + message_count;
constexpr std::size_t least_length = small_bytes - message_count;

// A process that sends such messages, on a QP of its own beside the station's.
struct sender : station {
    void open(const delivery& what) {
        kind = what;
        qp.reset();
        qp.emplace(hca.pd(), cq.get(), cq.get(), qp_options{.type = kind.type});
    }

    void post_message(std::size_t n) const {
        const std::size_t length = kind.adds() ? 8 : least_length + n;
        fill(end.memory.bytes(n * slot_bytes, length), n);
        const std::size_t data_slot = kind.writes() ? first_write_slot + n : read_slot;
        const std::size_t slot = kind.adds() ? 0 : data_slot;
        qp.value().post({.opcode = kind.opcode,
                         .pieces = {end.memory.piece(n * slot_bytes, length)},
                         .remote = inbox + (slot * slot_bytes),
                         .to = {kind.type == IBV_QPT_UD ? path.get() : nullptr, other.qpn},
                         .id = n,
                         .compare_add = 1});
    }

    void expect_completion(std::size_t n) const {
        EXPECT_TRUE(completes(cq, IBV_WC_SUCCESS, n));
        EXPECT_FALSE(cq.poll());
        if (kind.opcode == IBV_WR_RDMA_READ) {
            EXPECT_TRUE(holds_pattern(end.memory.bytes(n * slot_bytes, least_length + n), 99));
        }
    }

    delivery kind{};
    completion_queue cq{hca};
    std::optional<queue_pair> qp;
    owned<ibv_ah> path = hca.address_handle(hca.lid());
    qp_address other;
    remote_memory inbox;
};

// One trial at the receiver. The victim and a bystander send into one CQ and one region, and into
// one queue of receives where the kind of delivery allows.
class trial {
    enum message : std::size_t { warm_up, interrupted, bystanders_first, meanwhile, afterwards };

public:
    trial(const device& hca, const delivery& kind, byte_span memory, const actor<sender>& victim,
          const actor<sender>& bystander)
        : _hca(hca), _kind(kind), _victim(victim), _bystander(bystander), _inbox(hca.pd(), memory),
          _events(own(ibv_create_comp_channel(hca.context()))), _cq(hca, 64, _events.get()) {
        std::ranges::fill(memory, std::byte{});
        fill(slot(read_slot), 99);
        if (kind.srq) {
            _srq.emplace(hca.pd());
        }
        for (const actor<sender>* from : {&victim, &bystander}) {
            if (_qps.empty() || kind.type != IBV_QPT_UD) {
                _qps.emplace_back(
                    hca.pd(), _cq.get(), _cq.get(),
                    qp_options{.type = kind.type, .srq = _srq ? _srq->get() : nullptr});
            }
            join(*from, _qps.back());
        }
        // A post that finds everything cached is some hundreds of instructions.
        deliver(bystander, bystanders_first);
        deliver(victim, warm_up);
        gather(2);
        if (kind.reserved) {
            earn_reservations();
        }
        add_receive(victim);
        if (kind.armed && _srq) {
            ibv_srq_attr when_empty{.srq_limit = 1};
            must(ibv_modify_srq(_srq->get(), &when_empty, IBV_SRQ_LIMIT), "ibv_modify_srq");
        } else if (kind.armed) {
            must(ibv_req_notify_cq(_cq.get(), 0), "ibv_req_notify_cq");
        }
    }

    [[nodiscard]] const region& inbox() const { return _inbox; }

    // Calling the result waits for the victim to see its completion.
    [[nodiscard]] auto start_victim() const {
        return _victim.start([](sender& self) {
            mark_next_post(self.hca.context());
            self.post_message(interrupted);
            self.expect_completion(interrupted);
        });
    }

    // While the victim stands still, calls on the queues that it may hold return, and whatever they
    // show is right. A bystander's message would raise the event that the victim owes.
    void use_affected_queues() {
        if (!_kind.armed) {
            add_receive(_bystander);
            _bystander([](sender& self) { self.post_message(meanwhile); });
        }
        collect();
        const byte_span written = write_slot(interrupted);
        EXPECT_TRUE(written.back() == std::byte{} || holds_pattern(written, interrupted));
    }

    void expect_delivery() {
        gather(_kind.armed ? 3 : 4);
        expect_rest_to_go_on();
        EXPECT_TRUE(arrived(interrupted));
        expect_one_event();
    }

    void expect_all_or_nothing() {
        expect_rest_to_go_on();
        // The receive that it may have claimed is still there.
        const bool receive_is_left = _kind.consumes_receive() && !arrived(interrupted);
        if (receive_is_left && _kind.shares_receives()) {
            _bystander([](sender& self) {
                self.post_message(afterwards + 1);
                self.expect_completion(afterwards + 1);
            });
            gather(_receives);
        }
        expect_one_event();
        if (_kind.type == IBV_QPT_RC) {
            _qps.front().post({});
            EXPECT_TRUE(completes(_cq, IBV_WC_RETRY_EXC_ERR));
        }
        if (_srq) {
            EXPECT_TRUE(raises(_hca, IBV_EVENT_QP_LAST_WQE_REACHED, _qps.front().get()));
        }
        if (receive_is_left && !_kind.shares_receives()) {
            EXPECT_TRUE(completes(_cq, IBV_WC_WR_FLUSH_ERR));
        }
        EXPECT_FALSE(_cq.poll());
    }

private:
    [[nodiscard]] byte_span slot(std::size_t n) const {
        return _inbox.bytes(n * slot_bytes, slot_bytes);
    }
    [[nodiscard]] byte_span write_slot(std::size_t n) const {
        return slot(first_write_slot + n).first(least_length + n);
    }

    void join(const actor<sender>& from, const queue_pair& qp) const {
        const qp_address theirs =
            from([kind = _kind, ours = qp.address(), inbox = _inbox.remote()](sender& self) {
                self.open(kind);
                self.other = ours;
                self.inbox = inbox;
                self.qp.value().connect(ours, impatient);
                return self.qp->address();
            });
        qp.connect(theirs, impatient);
    }

    void add_receive(const actor<sender>& from) {
        if (!_kind.consumes_receive()) {
            return;
        }
        const std::size_t id = _receives++;
        const ibv_sge piece = _inbox.piece((first_receive_slot + id) * slot_bytes, slot_bytes);
        if (_srq) {
            _srq->receive({piece}, id);
        } else {
            (&from == &_victim ? _qps.front() : _qps.back()).receive({piece}, id);
        }
    }

    void earn_reservations() const {
        for (int round = 0; round < 40; ++round) {
            _srq.value().receive({_inbox.piece(first_receive_slot * slot_bytes, slot_bytes)});
            _victim([](sender& self) {
                self.post_message(warm_up);
                self.expect_completion(warm_up);
            });
            ASSERT_TRUE(completes(_cq));
        }
    }

    void deliver(const actor<sender>& from, std::size_t n) {
        add_receive(from);
        from([=](sender& self) {
            self.post_message(n);
            self.expect_completion(n);
        });
    }

    // No receive completes twice, and no message arrives twice or in part.
    void collect() {
        while (const std::optional<ibv_wc> done = _cq.poll()) {
            ASSERT_EQ(done->status, IBV_WC_SUCCESS);
            const std::size_t header = _kind.type == IBV_QPT_UD ? grh_bytes : 0;
            const std::size_t n = done->byte_len - header - least_length;
            EXPECT_FALSE(std::exchange(_used.at(done->wr_id), true)) << "receive " << done->wr_id;
            EXPECT_FALSE(std::exchange(_completed.at(n), true)) << "message " << n;
            const byte_span received =
                slot(first_receive_slot + done->wr_id).subspan(header, least_length + n);
            EXPECT_TRUE(holds_pattern(_kind.writes() ? write_slot(n) : received, n));
        }
    }

    void gather(std::size_t count) {
        EXPECT_TRUE(!_kind.consumes_receive() || wait_until([&] {
            collect();
            return std::ranges::count(_completed, true) >= static_cast<long>(count);
        })) << "a completion is missing";
    }

    [[nodiscard]] bool arrived(std::size_t n) const {
        if (_kind.consumes_receive()) {
            return _completed.at(n);
        }
        if (_kind.adds()) { // the others have all added by now
            return live<std::uint64_t>(slot(0)) == afterwards + 1;
        }
        return !_kind.writes() || holds_pattern(write_slot(n), n);
    }

    void expect_rest_to_go_on() {
        collect();
        if (_kind.armed) {
            EXPECT_TRUE(!arrived(interrupted) || wait_readable(event_file()))
                << "the event is lost";
        } else {
            _bystander([](sender& self) { self.expect_completion(meanwhile); });
        }
        deliver(_bystander, afterwards);
        collect();
        if (_kind.adds()) {
            const std::uint64_t sum = live<std::uint64_t>(slot(0));
            EXPECT_TRUE(sum == afterwards || sum == afterwards + 1) << sum;
        } else {
            // A poll finds nothing while the daemon is emptying the ring.
            EXPECT_TRUE(wait_until([&] {
                collect();
                return arrived(afterwards) && (_kind.armed || arrived(meanwhile));
            }));
        }
    }

    [[nodiscard]] int event_file() const { return _srq ? _hca.context()->async_fd : _events->fd; }

    void expect_one_event() const {
        if (!_kind.armed) {
            return;
        }
        ASSERT_TRUE(wait_readable(event_file())) << "the event is lost";
        if (_srq) {
            EXPECT_TRUE(raises(_hca, IBV_EVENT_SRQ_LIMIT_REACHED, _srq->get()));
        } else {
            ibv_cq* cq = nullptr;
            void* context = nullptr;
            must(ibv_get_cq_event(_events.get(), &cq, &context), "ibv_get_cq_event");
            ibv_ack_cq_events(cq, 1);
        }
        std::ignore = status(); // so that the daemon has had its turn
        EXPECT_FALSE(wait_readable(event_file(), {})) << "the event came twice";
    }

    const device& _hca;
    delivery _kind;
    const actor<sender>& _victim;
    const actor<sender>& _bystander;
    region _inbox;
    owned<ibv_comp_channel> _events;
    completion_queue _cq;
    std::optional<shared_receive_queue> _srq;
    std::vector<queue_pair> _qps; // the victim's first, and the bystander's last
    std::size_t _receives = 0;
    std::array<bool, message_count> _used{};
    std::array<bool, message_count> _completed{};
};

constexpr std::size_t samples = 5;
// A mapping, a copy through the kernel and, for sends only, the ring.
constexpr std::array delivery_ways{way::adopted, way::process_vm, way::ring};

void stop_at_each_step(const delivery& kind, way by) {
    const actor<sender> victim;
    const actor<sender> bystander;
    const rig unrelated;
    const byte_span memory = memory_for(by, 2 * page_bytes);
    at_each_step(samples, [&](std::size_t steps) {
        trial it{unrelated.hca(), kind, memory, victim, bystander};
        EXPECT_TRUE(steps != all_steps || reached_by(it.inbox(), by));
        tracer debugger{victim.pid()};
        const auto finished = it.start_victim();
        const std::size_t taken = debugger.stop_after(steps);
        it.use_affected_queues();
        expect_unrelated_work_to_go_on(unrelated);
        debugger.release();
        finished();
        it.expect_delivery();
        return taken;
    });
}

void kill_at_each_step(const delivery& kind, way by) {
    const actor<sender> bystander;
    const device hca;
    const byte_span memory = memory_for(by, 2 * page_bytes);
    at_each_step(samples, [&](std::size_t steps) {
        actor<sender> victim;
        trial it{hca, kind, memory, victim, bystander};
        EXPECT_TRUE(steps != all_steps || reached_by(it.inbox(), by));
        tracer debugger{victim.pid()};
        std::ignore = it.start_victim();
        const std::size_t taken = debugger.stop_after(steps);
        it.use_affected_queues();
        victim.kill();
        debugger.release();
        EXPECT_TRUE(forgotten(victim.pid()));
        it.expect_all_or_nothing();
        return taken;
    });
}

const bool delivery_tests_added = [] {
    for (const delivery& kind : deliveries) {
        const auto chosen = std::span{delivery_ways}.first(kind.opcode == IBV_WR_SEND ? 3 : 2);
        add_tests(stopped_suite, kind.name, chosen, [=](way by) { stop_at_each_step(kind, by); });
        add_tests(killed_suite, kind.name, chosen,
                  [=](way by) { leak_check{}.around([&] { kill_at_each_step(kind, by); }); });
    }
    return true;
}();

// What happens at the other end of a send that stands still

// `from` has sent one message, and stands in the post of a second. Three receives were posted.
class interrupted_send {
public:
    interrupted_send(const remote_station& from, std::size_t length, std::size_t steps)
        : _debugger(from.pid()) {
        std::ignore = from.start([=](station& self) {
            EXPECT_EQ(self.perform(IBV_WR_SEND, small_bytes), IBV_WC_SUCCESS);
            mark_next_post(self.hca.context());
            return self.perform(IBV_WR_SEND, length);
        });
        taken = _debugger.stop_after(steps);
    }

    static void post_receives(const station& to, const region& memory) {
        for (std::size_t n = 0; n < 3; ++n) {
            to.end.qp.receive({memory.piece(n * slot_bytes, slot_bytes)}, n);
        }
    }

    void release() { _debugger.release(); }

    std::size_t taken = 0;

private:
    tracer _debugger;
};

// One thread waits for the sender in order to destroy what it is writing. The others do not wait,
// and nor does that one once the sender is dead.
PROMISE_BY(delivery_ways, promise4_a_stopped_call_delays_only_its_queues,
           while_they_are_destroyed) {
    const rig unrelated;
    at_each_step(samples, [&](std::size_t steps) {
        EXPECT_TRUE(wait_until([] { return entries_in("/proc/self/task") == 1; }));
        remote_station victim;
        std::optional<station> near{std::in_place};
        connect(*near, victim);
        interrupted_send::post_receives(*near, near->memory.emplace(near->hca, by));
        interrupted_send it{victim, small_bytes, steps};
        const std::jthread destroyer{[&] { near.reset(); }};
        expect_unrelated_work_to_go_on(unrelated);
        victim.kill();
        return it.taken;
    });
}

// The sender goes on into queues and memory whose owner is gone, and a newcomer has taken its
// place.
PROMISE_BY(delivery_ways, promise5_a_killed_process_wedges_no_other, receiver) {
    leak_check{}.around([&] {
        const remote_station from;
        at_each_step(samples, [&](std::size_t steps) {
            remote_station victim;
            connect(from, victim);
            offer(victim, by);
            victim(
                [](station& self) { interrupted_send::post_receives(self, self.memory.value()); });
            interrupted_send it{from, small_bytes, steps};
            victim.kill();
            const rig newcomers;
            expect_unrelated_work_to_go_on(newcomers);
            it.release();
            const auto result = from.receive<ibv_wc_status>();
            EXPECT_TRUE(result == IBV_WC_SUCCESS || result == IBV_WC_RETRY_EXC_ERR) << result;
            EXPECT_TRUE(forgotten(victim.pid()));
            EXPECT_FALSE(newcomers.near.end.cq.poll());
            return it.taken;
        });
    });
}

// The sender is failing the receiver's QP. Either nothing has happened, or all of it does.
PROMISE(promise5_a_killed_process_wedges_no_other, send_that_is_too_long) {
    leak_check{}.around([] {
        const station near;
        at_each_step(2 * samples, [&](std::size_t steps) {
            remote_station victim;
            connect(near, victim);
            interrupted_send::post_receives(near, near.end.memory);
            const interrupted_send it{victim, slot_bytes + 1, steps};
            victim.kill();
            EXPECT_TRUE(forgotten(victim.pid()));
            EXPECT_TRUE(completes(near.end.cq, IBV_WC_SUCCESS, 0));
            const bool failed = near.end.qp.state() == IBV_QPS_ERR;
            if (!failed) {
                EXPECT_FALSE(near.end.cq.poll()) << "a receive failed, but its QP did not";
                near.end.qp.move_to(IBV_QPS_ERR);
            }
            EXPECT_TRUE(
                completes(near.end.cq, failed ? IBV_WC_LOC_LEN_ERR : IBV_WC_WR_FLUSH_ERR, 1));
            EXPECT_TRUE(completes(near.end.cq, IBV_WC_WR_FLUSH_ERR, 2));
            EXPECT_FALSE(near.end.cq.poll());
            return it.taken;
        });
    });
}

// A receiver that is emptying the ring

// `receiver` stands in the poll that places a small send. Behind that come another, which it could
// overtake, and a write to the first one's buffer.
class interrupted_poll {
public:
    interrupted_poll(const station& near, const remote_station& receiver, std::size_t steps)
        : _near(near) {
        connect(near, receiver);
        const remote_memory memory = receiver([](station& self) {
            const target& mine =
                self.memory ? *self.memory : self.memory.emplace(self.hca, way::ring);
            std::ranges::fill(mine.bytes(), std::byte{});
            for (std::size_t n = 0; n < 3; ++n) {
                self.end.qp.receive({mine.piece(n * slot_bytes, slot_bytes)}, n);
            }
            return mine.remote();
        });
        send(0);
        receiver([](station& self) { EXPECT_TRUE(completes(self.end.cq, IBV_WC_SUCCESS, 0)); });
        {
            const daemon_paused still;
            send(1);
            tracer& debugger = _debugger.emplace(receiver.pid());
            std::ignore = receiver.start([](station& self) {
                const byte_span bytes = self.memory.value().bytes(slot_bytes, small_bytes);
                EXPECT_TRUE(all_zero(bytes)) << "the send did not go through the ring";
                mark_next_poll(self.hca.context());
                EXPECT_TRUE(completes(self.end.cq, IBV_WC_SUCCESS, 1));
                EXPECT_TRUE(holds_pattern(bytes.first(untouched), 1));
            });
            taken = debugger.stop_after(steps);
        }
        fill(near.bytes(small_bytes), 2);
        near.post(IBV_WR_SEND, small_bytes);
        near.post(IBV_WR_RDMA_WRITE, 8, memory + (slot_bytes + untouched));
    }

    void release() { _debugger.reset(); }

    static constexpr std::size_t untouched = small_bytes - 8; // by the write
    std::size_t taken = 0;

private:
    void send(std::uint64_t seed) const {
        fill(_near.bytes(small_bytes), seed);
        EXPECT_EQ(_near.perform(IBV_WR_SEND, small_bytes), IBV_WC_SUCCESS);
    }

    const station& _near;
    std::optional<tracer> _debugger;
};

PROMISE_BY(ring_only, promise4_a_stopped_call_delays_only_its_queues, poll) {
    const remote_station receiver;
    const rig unrelated;
    const station near;
    at_each_step(2 * samples, [&](std::size_t steps) {
        interrupted_poll it{near, receiver, steps};
        expect_unrelated_work_to_go_on(unrelated);
        it.release();
        std::ignore = receiver.receive<std::monostate>(); // the end of its task
        EXPECT_TRUE(completes(near.end.cq));
        EXPECT_TRUE(completes(near.end.cq));
        receiver([](station& self) {
            EXPECT_TRUE(completes(self.end.cq, IBV_WC_SUCCESS, 2));
            EXPECT_FALSE(self.end.cq.poll());
            const target& mine = self.memory.value();
            const std::size_t written = slot_bytes + interrupted_poll::untouched;
            EXPECT_TRUE(holds_pattern(mine.bytes(written, 8), 2));
            EXPECT_TRUE(holds_pattern(mine.bytes(2 * slot_bytes, small_bytes), 2));
        });
        return it.taken;
    });
}

// Requests that were under way end in one of the ways that a real fabric allows, and the next
// fails.
void expect_dead_peer(const station& near, int under_way) {
    near.post(IBV_WR_SEND, 0);
    bool failed = false;
    for (int n = 0; n <= under_way; ++n) {
        const ibv_wc_status result = near.end.cq.next().status;
        if (failed || result != IBV_WC_SUCCESS) {
            EXPECT_EQ(result, failed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR);
            failed = true;
        }
    }
    EXPECT_TRUE(failed);
}

PROMISE_BY(ring_only, promise5_a_killed_process_wedges_no_other, poll) {
    leak_check{}.around([&] {
        const station near;
        at_each_step(2 * samples, [&](std::size_t steps) {
            remote_station receiver;
            interrupted_poll it{near, receiver, steps};
            receiver.kill();
            it.release();
            EXPECT_TRUE(forgotten(receiver.pid()));
            expect_dead_peer(near, 2);
            return it.taken;
        });
    });
}

// Commands. Between system calls these change nothing that another process can see.

struct command_kind {
    const char* name;
    void (*run)(station&);
};

constexpr std::array commands{
    command_kind{"registration",
                 [](station& self) { buffer{self.hca.pd(), page_bytes}.deregister(); }},
    command_kind{"fork",
                 [](station&) {
                     if (fork() == 0) {
                         _exit(0);
                     }
                 }},
    command_kind{"madvise",
                 [](station& self) {
                     madvise(&self.memory.value().bytes()[page_bytes], page_bytes, MADV_DONTNEED);
                 }},
    command_kind{"creating_and_destroying",
                 [](station& self) {
                     const completion_queue cq{self.hca};
                     const shared_receive_queue srq{self.hca.pd()};
                     const queue_pair qp{self.hca.pd(), cq.get(), cq.get(), {.srq = srq.get()}};
                     qp.connect(qp.address());
                 }},
    command_kind{"opening_and_closing", [](station&) { EXPECT_TRUE(device{}.context()); }},
};

// The victim owns adopted memory, which the test's process has been writing to.
void interrupt_at_each_system_call(const command_kind& kind, bool kills) {
    const rig unrelated;
    const station near;
    at_each_step(3, [&](std::size_t steps) {
        remote_station victim;
        connect(near, victim);
        const remote_memory memory = offer(victim, way::adopted);
        EXPECT_EQ(near.perform(IBV_WR_RDMA_WRITE, page_bytes, memory), IBV_WC_SUCCESS);

        tracer debugger{victim.pid(), step_size::system_call};
        const auto finished = victim.start([run = kind.run](station& self) {
            mark();
            run(self);
            mark();
        });
        const std::size_t taken = debugger.stop_after(steps);
        fill(near.bytes(page_bytes), 1);
        near.post(IBV_WR_RDMA_WRITE, page_bytes, memory);
        expect_unrelated_work_to_go_on(unrelated);
        if (kills) {
            victim.kill();
            EXPECT_TRUE(forgotten(victim.pid()));
            expect_dead_peer(near, 1);
        } else {
            debugger.release();
            finished();
            EXPECT_TRUE(completes(near.end.cq));
            victim([](station& self) {
                EXPECT_TRUE(holds_pattern(self.memory.value().bytes(0, page_bytes), 1));
            });
        }
        return taken;
    });
}

const bool command_tests_added = [] {
    for (const command_kind& kind : commands) {
        add_test(stopped_suite, kind.name, [=] { interrupt_at_each_system_call(kind, false); });
        add_test(killed_suite, kind.name,
                 [=] { leak_check{}.around([&] { interrupt_at_each_system_call(kind, true); }); });
    }
    return true;
}();

// The daemon of a fabric of this test's own. Its members keep their memory, and no call hangs.
PROMISE(promise5_a_killed_process_wedges_no_other, daemon) {
    std::string folder = std::filesystem::temp_directory_path() / "uhca-test-XXXXXX";
    setenv(names::fabric_variable, mkdtemp(folder.data()), 1);
    const command lease{{uhca_binary(), "run", "--", "sh", "-c", "echo up; exec sleep 600"}};
    ASSERT_TRUE(wait_until([&] { return !lease.out().empty(); }));
    peer{[](const channel&) {
        const device hca;
        target memory{hca, way::adopted};
        target unmapped{hca, way::adopted};
        const byte_span bytes = memory.bytes();
        fill(bytes, 1);
        const child_process daemon{status().daemon_pid};
        daemon.signal(SIGKILL);
        ASSERT_TRUE(wait_until([&] { return !daemon.running(); }));

        EXPECT_TRUE(holds_pattern(bytes, 1));
        expect_separate_copies(bytes, fork);
        must(madvise(bytes.data(), bytes.size(), MADV_DONTNEED), "madvise");
        EXPECT_TRUE(all_zero(bytes));
        EXPECT_EQ(syscall(SYS_munmap, unmapped.bytes().data(), page_bytes), 0);
        EXPECT_EQ(error_of(ibv_reg_mr(hca.pd(), bytes.data(), bytes.size(), 0)), EIO);
        std::fflush(stdout);
        _exit(0); // destroying is refused too
    }}.join();
    std::filesystem::remove_all(folder);
}

// "Its peers see what a real fabric shows", however the process ends.

// `end` makes the other process end. Its keys must then be of no use, though they are cached here.
void expect_peer_to_be_gone(way by, const std::function<void(remote_station&)>& end) {
    leak_check{}.around([&] {
        rig link;
        const remote_memory memory = offer(link.far, by);
        ASSERT_EQ(link.near.perform(IBV_WR_RDMA_WRITE, 8, memory), IBV_WC_SUCCESS);
        end(link.far);
        ASSERT_TRUE(forgotten(link.far.pid()));
        link.near.end.qp.receive({link.near.end.memory.whole()});
        EXPECT_EQ(link.near.perform(IBV_WR_RDMA_WRITE, 8, memory), IBV_WC_RETRY_EXC_ERR);
        EXPECT_TRUE(completes(link.near.end.cq, IBV_WC_WR_FLUSH_ERR));
        EXPECT_EQ(link.near.end.qp.state(), IBV_QPS_ERR);
    });
}

PROMISE_BY(region_ways, promise5_peers_see_what_a_real_fabric_shows, after_a_kill) {
    expect_peer_to_be_gone(by, [](remote_station& far) { far.kill(); });
}

// The child keeps every socket open.
PROMISE(promise5_peers_see_what_a_real_fabric_shows, when_a_forked_child_lives_on) {
    auto& test_is_over = shared_value<bool>();
    expect_peer_to_be_gone(way::adopted, [&](remote_station& far) {
        far([over = &test_is_over](station&) {
            if (fork() == 0) {
                std::ignore = wait_until([&] { return over->load(); }, 4 * patience);
                _exit(0);
            }
        });
        far.kill();
    });
    test_is_over = true;
}

// The pid stays, and now names other memory.
PROMISE_BY(region_ways, promise5_peers_see_what_a_real_fabric_shows, after_exec) {
    expect_peer_to_be_gone(by, [](remote_station& far) {
        std::ignore = far.start([](station&) { execlp("sleep", "sleep", "600", nullptr); });
    });
}

// Before the daemon has heard of the death, a copy through the kernel already fails.
PROMISE_BY(region_ways, promise5_peers_see_what_a_real_fabric_shows, before_the_daemon_knows) {
    rig link;
    const remote_memory memory = offer(link.far, by);
    ASSERT_EQ(link.near.perform(IBV_WR_RDMA_WRITE, 8, memory), IBV_WC_SUCCESS);
    {
        const daemon_paused still;
        link.far.kill();
        link.near.post(IBV_WR_RDMA_WRITE, 8, memory);
    }
    ASSERT_TRUE(forgotten(link.far.pid()));
    expect_dead_peer(link.near, 1);
}

PROMISE(promise5_peers_see_what_a_real_fabric_shows, while_waiting_for_its_receive) {
    rig link;
    link.near.post(IBV_WR_SEND, small_bytes);
    ASSERT_TRUE(stays_empty(link.near.end.cq));
    link.far.kill();
    EXPECT_TRUE(completes(link.near.end.cq, IBV_WC_RETRY_EXC_ERR));
}

PROMISE(promise5_peers_see_what_a_real_fabric_shows, when_its_send_was_waiting) {
    leak_check{}.around([] {
        rig link;
        link.far([](station& self) { self.post(IBV_WR_SEND, small_bytes); });
        link.far.kill();
        ASSERT_TRUE(forgotten(link.far.pid()));
        link.near.end.qp.receive({link.near.end.memory.whole()});
        EXPECT_TRUE(stays_empty(link.near.end.cq));
    });
}

} // namespace
} // namespace uhca::test
