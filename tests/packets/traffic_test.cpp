// Checked traffic on the daemon's packet path: under loss, and while QPs change paths.

#include "driver/client.h"
#include "fabric/control.h"
#include "fabric/words.h"
#include "os/names.h"
#include "support/command.h"
#include "support/expect.h"
#include "support/peer.h"
#include "support/settings.h"
#include "support/status.h"

#include <csignal>
#include <cstring>
#include <deque>
#include <random>

namespace uhca::test {
namespace {

constexpr std::uint32_t slots = 64;

// Two QPs on the two ports of this host, so that their packets cross two links.
struct connection {
    connection(const device& hca, ibv_qp_type type, std::size_t bytes, ibv_srq* srq = nullptr,
               std::uint8_t timeout = 14)
        : from(hca, {.type = type}, bytes), to(hca, {.type = type, .srq = srq}, bytes) {
        from.qp.connect(to.qp.address(2), {.port = 1, .timeout = timeout});
        to.qp.connect(from.qp.address(1), {.port = 2, .timeout = timeout});
    }

    endpoint from;
    endpoint to;
};

// Requests of every kind and many lengths, each of whose completions and bytes is checked.
class mixed_traffic {
public:
    mixed_traffic(const device& hca, std::size_t longest, bool uses_srq, std::uint8_t timeout)
        : _longest(longest), _srq(hca.pd()),
          _link(hca, IBV_QPT_RC, (slots + 1) * longest, uses_srq ? _srq.get() : nullptr, timeout) {}

    void run(const std::function<bool(std::uint64_t posted)>& wants_more) {
        for (;;) {
            while (has_free_slot() && wants_more(_posted)) {
                post();
            }
            if (_sends.empty() && _receives.empty()) {
                break;
            }
            ASSERT_TRUE(wait_until([this] { return take_completions(); }));
            ASSERT_FALSE(testing::Test::HasFailure());
        }
        EXPECT_TRUE(stays_empty(_link.from.cq));
        EXPECT_TRUE(stays_empty(_link.to.cq));
        EXPECT_EQ(word_in(_link.to.memory.bytes(slots * _longest, 8)), _counter);
    }

private:
    struct expectation {
        std::uint64_t id;
        ibv_wr_opcode opcode;
        std::size_t length;
        std::uint64_t counter;
    };

    static std::uint64_t word_in(std::span<const std::byte> bytes) {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data(), sizeof(word));
        return word;
    }
    [[nodiscard]] std::size_t offset_of(std::uint64_t id) const { return (id % slots) * _longest; }
    [[nodiscard]] std::span<std::byte> bytes_at(const endpoint& end, const expectation& of) const {
        return end.memory.bytes(offset_of(of.id), of.length);
    }
    [[nodiscard]] bool has_free_slot() const {
        return (_sends.empty() || _posted - _sends.front().id < slots) &&
               (_receives.empty() || _posted - _receives.front().id < slots);
    }

    void post() {
        constexpr std::array opcodes{IBV_WR_SEND,
                                     IBV_WR_SEND_WITH_IMM,
                                     IBV_WR_RDMA_WRITE,
                                     IBV_WR_RDMA_WRITE_WITH_IMM,
                                     IBV_WR_RDMA_READ,
                                     IBV_WR_ATOMIC_FETCH_AND_ADD,
                                     IBV_WR_ATOMIC_CMP_AND_SWP};
        const ibv_wr_opcode opcode = opcodes.at(_random() % opcodes.size());
        const bool is_atomic = opcode == opcodes[5] || opcode == opcodes[6];
        const std::size_t length = is_atomic ? 8 : _random() % (_random() % 2 == 0 ? 64 : _longest);
        const expectation next{_posted++, opcode, length, _counter};
        const std::size_t offset = offset_of(next.id);
        fill(bytes_at(opcode == IBV_WR_RDMA_READ ? _link.to : _link.from, next), next.id);

        if (!is_atomic && opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ) {
            const ibv_sge room = _link.to.memory.piece(offset, _longest);
            if (_link.to.qp.get()->srq != nullptr) {
                _srq.receive({room}, next.id);
            } else {
                _link.to.qp.receive({room}, next.id);
            }
            _receives.push_back(next);
        }
        const std::size_t cut = is_atomic ? 0 : length / 3;
        std::vector pieces{_link.from.memory.piece(offset, cut),
                           _link.from.memory.piece(offset + cut, length - cut)};
        std::erase_if(pieces, [](const ibv_sge& piece) { return piece.length == 0; });
        _link.from.qp.post({.opcode = opcode,
                            .pieces = pieces,
                            .remote = _link.to.memory.remote(is_atomic ? slots * _longest : offset),
                            .id = next.id,
                            .immediate = static_cast<std::uint32_t>(next.id),
                            .compare_add = opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? _counter : 3,
                            .swap = _counter + 3});
        _counter += is_atomic ? 3 : 0;
        _sends.push_back(next);
    }

    // Empty if there is no completion, or it is not the one that is due.
    static std::optional<std::pair<expectation, ibv_wc>> next_of(const endpoint& end,
                                                                 std::deque<expectation>& due) {
        const std::optional<ibv_wc> completion = end.cq.poll();
        if (!completion) {
            return std::nullopt;
        }
        if (due.empty() || completion->wr_id != due.front().id ||
            completion->status != IBV_WC_SUCCESS) {
            throw std::runtime_error(
                "request " + std::to_string(completion->wr_id) +
                " completes out of turn, or with: " + ibv_wc_status_str(completion->status));
        }
        const expectation expected = due.front();
        due.pop_front();
        return std::pair{expected, *completion};
    }

    bool take_completions() {
        const auto sent = next_of(_link.from, _sends);
        if (sent) {
            const expectation& expected = sent->first;
            if (expected.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ||
                expected.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
                EXPECT_EQ(word_in(bytes_at(_link.from, expected)), expected.counter);
            } else {
                const endpoint& target =
                    expected.opcode == IBV_WR_RDMA_READ ? _link.from : _link.to;
                EXPECT_TRUE(holds_pattern(bytes_at(target, expected), expected.id)) << expected.id;
            }
        }
        const auto received = next_of(_link.to, _receives);
        if (received) {
            const auto& [expected, completion] = *received;
            EXPECT_EQ(completion.byte_len, expected.length);
            EXPECT_TRUE(expected.opcode == IBV_WR_SEND || completion.imm_data == expected.id);
            EXPECT_TRUE(holds_pattern(bytes_at(_link.to, expected), expected.id)) << expected.id;
        }
        return sent || received;
    }

    std::size_t _longest;
    shared_receive_queue _srq;
    connection _link;
    std::mt19937_64 _random{seed()};
    std::uint64_t _posted = 0;
    std::uint64_t _counter = 0;
    std::deque<expectation> _sends;
    std::deque<expectation> _receives;
};

class traffic : public testing::Test {
protected:
    void TearDown() override {
        run_uhca({"packets", "off"});
        run_uhca({"fault", "clear"});
    }

    // On the link of this host's first port.
    static void add_fault(const std::string& kind, const arguments& options) {
        arguments fields{"fault", "add", kind,
                         std::string{std::getenv(names::host_variable)} + ":1"};
        fields.insert(fields.end(), options.begin(), options.end());
        run_uhca(fields);
    }

    // Starts a send that takes minutes, and returns once its first bytes have arrived.
    static void begin_slow_send(const connection& link) {
        add_fault("rate", {"--limit", "1M"});
        fill(link.from.memory.bytes(0, slow_bytes), 1);
        link.from.qp.post({.pieces = {link.from.memory.piece(0, slow_bytes)}, .id = 1});
        ASSERT_TRUE(wait_until([&] { return !all_zero(link.to.memory.bytes(0, 8)); }));
    }

    static constexpr std::size_t slow_bytes = 16U << 20;
    device hca;
};

TEST_F(traffic, the_packet_path_runs_in_the_daemon_and_the_direct_path_does_not) {
    const connection link{hca, IBV_QPT_RC, page_bytes};
    const request write{.opcode = IBV_WR_RDMA_WRITE,
                        .pieces = {link.from.memory.whole()},
                        .remote = link.to.memory.remote()};
    const pid_t daemon = status().daemon_pid;
    for (const std::string setting : {"off", "on", "off"}) {
        run_uhca({"packets", setting});
        EXPECT_EQ(run_uhca({"packets"}), setting + "\n");
        link.from.qp.post(write);
        EXPECT_TRUE(completes(link.from.cq));
        run_uhca({"status"}); // by its answer the daemon has let go of the queue
        kill(daemon, SIGSTOP);
        link.from.qp.post(write);
        const bool was_direct = link.from.cq.poll().has_value();
        kill(daemon, SIGCONT);
        EXPECT_EQ(was_direct, setting == "off");
        EXPECT_TRUE(was_direct || completes(link.from.cq));
    }
}

TEST_F(traffic, with_5_percent_dropped_and_1_percent_duplicated_100000_requests_complete) {
    add_fault("drop", {"--share", "5%", "--seed", std::to_string(seed())});
    add_fault("duplicate", {"--share", "1%", "--seed", std::to_string(seed() + 1)});
    mixed_traffic{hca, page_bytes, false, 5}.run(
        [](std::uint64_t posted) { return posted < 100'000; });
    EXPECT_NE(run_uhca({"events"}).find("and the peer expects"), std::string::npos);
}

TEST_F(traffic, long_messages_into_an_srq_survive_loss_damage_and_delay) {
    std::uint64_t next_seed = seed();
    for (const char* kind : {"drop", "duplicate", "corrupt"}) {
        add_fault(kind, {"--share", "2%", "--seed", std::to_string(next_seed++)});
    }
    add_fault("delay", {"--time", "50us"});
    mixed_traffic{hca, 32 * page_bytes, true, 9}.run(
        [](std::uint64_t posted) { return posted < (long_run() ? 5000 : 300); });
}

TEST_F(traffic, loses_and_reorders_nothing_while_its_path_keeps_changing) {
    for (const bool uses_srq : {false, true}) {
        std::atomic<int> changes = 0;
        const std::jthread changer{[&changes](const std::stop_token& stop) {
            fabric::control_connection daemon{
                driver::open_fabric_folder(std::getenv(names::fabric_variable)).get()};
            for (; !stop.stop_requested(); ++changes) {
                daemon.ask("packets", fabric::words_of(changes % 2 == 0));
                std::this_thread::sleep_for(std::chrono::microseconds{changes % 7 * 100});
            }
        }};
        mixed_traffic{hca, 32 * page_bytes, uses_srq, 14}.run([&](std::uint64_t posted) {
            return posted < 5000 || changes < (long_run() ? 10'000 : 500);
        });
    }
}

TEST_F(traffic, a_message_that_is_half_way_when_its_path_changes_is_not_overtaken) {
    for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
        const shared_receive_queue srq{hca.pd()};
        const connection link{hca, type, slow_bytes + 8, srq.get(), 20};
        srq.receive({link.to.memory.piece(0, slow_bytes)}, 1);
        srq.receive({link.to.memory.piece(slow_bytes, 8)}, 2);
        begin_slow_send(link);
        EXPECT_FALSE(link.to.cq.poll());
        run_uhca({"fault", "clear"});
        link.from.qp.post({.pieces = {link.from.memory.piece(0, 8)}, .id = 2});
        for (const std::uint64_t id : {1, 2}) {
            EXPECT_TRUE(completes(link.from.cq, IBV_WC_SUCCESS, id));
            EXPECT_TRUE(completes(link.to.cq, IBV_WC_SUCCESS, id));
        }
        EXPECT_TRUE(holds_pattern(link.to.memory.bytes(0, slow_bytes), 1));
        EXPECT_TRUE(holds_pattern(link.to.memory.bytes(slow_bytes, 8), 1));
    }
}

TEST_F(traffic, a_qp_that_fails_in_mid_message_flushes_the_receive_that_it_took_from_its_srq) {
    const shared_receive_queue srq{hca.pd()};
    const connection link{hca, IBV_QPT_RC, slow_bytes, srq.get(), 20};
    srq.receive({link.to.memory.whole()}, 1);
    srq.receive({link.to.memory.whole()}, 2);
    begin_slow_send(link);
    link.to.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(raises(hca, IBV_EVENT_QP_LAST_WQE_REACHED, link.to.qp.get()));
    EXPECT_TRUE(completes(link.to.cq, IBV_WC_WR_FLUSH_ERR, 1));
    EXPECT_TRUE(stays_empty(link.to.cq));
}

TEST_F(traffic, sqd_lets_the_message_in_progress_end_and_holds_the_next) {
    const connection link{hca, IBV_QPT_RC, slow_bytes, nullptr, 20};
    link.to.qp.receive({link.to.memory.whole()}, 1);
    link.to.qp.receive({link.to.memory.whole()}, 2);
    begin_slow_send(link);
    link.from.qp.post({.id = 2});
    link.from.qp.modify({{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                         IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY});
    EXPECT_TRUE(raises_nothing(hca));
    run_uhca({"fault", "clear"});
    EXPECT_TRUE(raises(hca, IBV_EVENT_SQ_DRAINED, link.from.qp.get()));
    EXPECT_TRUE(completes(link.from.cq, IBV_WC_SUCCESS, 1));
    EXPECT_TRUE(stays_empty(link.from.cq));
    link.from.qp.move_to(IBV_QPS_RTS);
    EXPECT_TRUE(completes(link.from.cq, IBV_WC_SUCCESS, 2));
}

TEST_F(traffic, a_sender_that_is_stopped_goes_on_and_one_that_is_killed_harms_nobody) {
    add_fault("rate", {"--limit", "1M"});
    const shared_receive_queue srq{hca.pd()};
    peer sender{[](const channel& parent) {
        const device own;
        const endpoint from{own, {}, slow_bytes};
        fill(from.memory.bytes(), 1);
        from.qp.connect(parent.exchange(from.qp.address()), {.timeout = 20});
        parent.meet();
        from.qp.post({.pieces = {from.memory.whole()}});
        parent.meet();
        parent.await();
    }};
    const endpoint to{hca, {.srq = srq.get()}, slow_bytes};
    srq.receive({to.memory.whole()}, 1);
    to.qp.connect(sender.exchange(to.qp.address(2)), {.port = 2});
    sender.meet();
    sender.meet();
    kill(sender.pid(), SIGSTOP);
    EXPECT_TRUE(wait_until([&] { return !all_zero(to.memory.bytes(4 * page_bytes, 8)); }));
    kill(sender.pid(), SIGKILL);
    EXPECT_TRUE(wait_until([&] { return status().process(sender.pid()) == nullptr; }));

    run_uhca({"fault", "clear"});
    to.qp.move_to(IBV_QPS_ERR);
    EXPECT_TRUE(completes(to.cq, IBV_WC_WR_FLUSH_ERR, 1));
}

} // namespace
} // namespace uhca::test
