// Clients are killed or stopped at random moments, while others send checked data into the same SRQ
// and CQ.
#include "support/expect.h"
#include "support/leaks.h"
#include "support/peer.h"
#include "support/settings.h"

#include <algorithm>
#include <iostream>
#include <list>
#include <map>
#include <random>

namespace uhca::test {
namespace {

constexpr std::size_t longest = 6000; // more than the ring takes
constexpr std::uint32_t receives = 64;
constexpr std::uint64_t readable_seed = 99;

struct welcome {
    qp_address address;
    remote_memory readable;
};

std::uint64_t seed_of(std::uint32_t qpn, std::uint32_t sequence) {
    return (std::uint64_t{qpn} << 32) | sequence;
}

// Never returns. Besides sending it reads and registers, so that a signal can find it anywhere.
void be_client(const channel& parent) {
    const device hca;
    const endpoint end{hca};
    parent.send(end.qp.address());
    const auto hub = parent.receive<welcome>();
    end.qp.connect(hub.address);
    std::mt19937 random{hub.address.qpn};
    for (std::uint32_t sequence = 0;; ++sequence) {
        const std::size_t length = 1 + (random() % (random() % 2 == 0 ? 100 : longest));
        fill(end.memory.bytes(0, length), seed_of(hub.address.qpn, sequence));
        end.qp.post({.pieces = {end.memory.piece(0, length)}});
        ASSERT_TRUE(completes(end.cq));
        if (random() % 64 == 0) {
            const buffer fresh{hca.pd(), page_bytes};
            end.qp.post(
                {.opcode = IBV_WR_RDMA_READ, .pieces = {fresh.whole()}, .remote = hub.readable});
            ASSERT_TRUE(completes(end.cq));
            ASSERT_TRUE(holds_pattern(fresh.bytes(), readable_seed));
        }
    }
}

class hub {
public:
    struct client {
        explicit client(const hub& at)
            : qp(at._hca.pd(), at._cq.get(), at._cq.get(), {.srq = at._srq.get()}) {}

        peer process{be_client};
        queue_pair qp;
        std::uint32_t received = 0;
    };

    hub() {
        fill(_readable.bytes(), readable_seed);
        for (std::uint32_t slot = 0; slot < receives; ++slot) {
            post_receive(slot);
        }
    }

    client& start() { return _clients.emplace_back(*this); }

    void connect(const client& added) const {
        added.qp.connect(added.process.receive<qp_address>());
        added.process.send(welcome{added.qp.address(), _readable.remote()});
    }

    // Takes all that it had sent, so that no receive is lost with its QP.
    void remove_last() {
        const queue_pair& qp = _clients.back().qp;
        if (qp.state() == IBV_QPS_RESET) {
            _clients.pop_back();
            return;
        }
        qp.move_to(IBV_QPS_ERR);
        std::optional<ibv_async_event> event;
        while ((event = _hca.next_event()) && event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED) {
        }
        ASSERT_TRUE(event);
        for (std::uint32_t round = 0; round < receives; ++round) {
            serve();
        }
        _clients.pop_back();
    }

    void serve_for(clock::duration time) {
        for (const clock::time_point end = clock::now() + time; clock::now() < end;) {
            serve();
        }
    }

    [[nodiscard]] bool all_go_on() {
        return std::ranges::all_of(_clients, [this](const client& each) {
            return wait_until([&, before = each.received] {
                serve();
                return each.received > before;
            });
        });
    }

    // Every receive still comes round.
    [[nodiscard]] bool has_lost_no_receive() {
        _uses.clear();
        return wait_until([this] {
            serve();
            return _uses.size() == receives;
        });
    }

    [[nodiscard]] std::uint64_t messages() const { return _messages; }

private:
    void post_receive(std::uint64_t slot) const {
        _srq.receive({_inbox.piece(slot * longest, longest)}, slot);
    }

    void serve() {
        std::optional<ibv_wc> done;
        for (int batch = 0; batch < 16 && (done = _cq.poll()); ++batch) {
            const auto from = std::ranges::find(
                _clients, done->qp_num, [](const client& each) { return each.qp.number(); });
            ASSERT_NE(from, _clients.end());
            if (done->status != IBV_WC_WR_FLUSH_ERR) { // a message that was cut off in mid-packet
                ASSERT_EQ(done->status, IBV_WC_SUCCESS);
                ASSERT_TRUE(holds_pattern(_inbox.bytes(done->wr_id * longest, done->byte_len),
                                          seed_of(done->qp_num, from->received++)));
            }
            ++_uses[done->wr_id];
            ++_messages;
            post_receive(done->wr_id);
        }
    }

    device _hca;
    // Ragged, so that some messages are copied at once, some deferred and some sent through the
    // kernel.
    pages _pages{(receives * longest) + page_bytes};
    region _inbox{_hca.pd(), _pages.span().subspan(100, receives* longest)};
    buffer _readable{_hca.pd(), page_bytes};
    completion_queue _cq{_hca};
    shared_receive_queue _srq{_hca.pd(), receives};
    std::list<client> _clients;
    std::map<std::uint64_t, std::uint64_t> _uses;
    std::uint64_t _messages = 0;
};

using strike = void (*)(hub&, std::mt19937&);

clock::duration a_moment(std::mt19937& random) {
    return std::chrono::microseconds{random() % 3000};
}

void rage(strike once, int strikes) {
    hub centre;
    for (int steady = 0; steady < 2; ++steady) {
        centre.connect(centre.start());
    }
    std::mt19937 random{static_cast<std::uint32_t>(seed())};
    for (int round = 0; round < strikes && !testing::Test::HasFailure(); ++round) {
        once(centre, random);
        ASSERT_TRUE(centre.all_go_on()) << "after strike " << round;
    }
    EXPECT_TRUE(centre.has_lost_no_receive());
    std::cout << strikes << " strikes beside " << centre.messages() << " checked messages\n";
}

void weather(strike once) {
    // The heap and the tables keep the pages that the busiest moment needed.
    constexpr std::size_t slack_kibibytes = 512;
    const leak_check leaks;
    leaks.around([&] { rage(once, 10); });
    const std::size_t before = daemon_kibibytes();
    leaks.around([&] { rage(once, long_run() ? 1000 : 40); });
    const std::size_t after = daemon_kibibytes();
    std::cout << "the daemon had " << before << " KiB, and has " << after << "\n";
#ifndef __SANITIZE_ADDRESS__ // its quarantine holds freed memory
    EXPECT_LE(after, before + slack_kibibytes);
#endif
    std::ignore = slack_kibibytes;
}

TEST(storm, of_kills) {
    weather([](hub& centre, std::mt19937& random) {
        hub::client& victim = centre.start();
        // Some die while they are still opening the device.
        if (random() % 4 != 0) {
            centre.connect(victim);
        }
        centre.serve_for(a_moment(random));
        victim.process.kill();
        centre.remove_last();
    });
}

TEST(storm, of_stops) {
    weather([](hub& centre, std::mt19937& random) {
        hub::client& victim = centre.start();
        centre.connect(victim);
        centre.serve_for(a_moment(random));
        victim.process.stop();
        centre.serve_for(a_moment(random));
        victim.process.resume();
        EXPECT_TRUE(centre.all_go_on());
        victim.process.kill();
        centre.remove_last();
    });
}

} // namespace
} // namespace uhca::test
