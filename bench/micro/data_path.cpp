// The stages of a message, each as nearly alone as verbs allow. The other end does nothing, so
// these are instruction costs; scripts/compare.sh adds the traffic between cores.
#include "memory/ordered_copy.h"
#include "support/peer.h"
#include "support/verbs.h"
#include "timing.h"

#include <algorithm>
#include <stdexcept>

namespace uhca::micro {
namespace {

using namespace test;
using benchmark::State;

constexpr std::uint32_t depth = 1024;

// A list of equal requests, built once.
class send_list {
public:
    send_list(std::size_t length, ibv_wr_opcode opcode, std::vector<ibv_sge> pieces,
              remote_memory remote = {}, unsigned flags = 0)
        : _pieces(std::move(pieces)), _requests(length) {
        for (ibv_send_wr& request : _requests) {
            request = {.next = &request == &last() ? nullptr : &request + 1,
                       .sg_list = _pieces.data(),
                       .num_sge = static_cast<int>(_pieces.size()),
                       .opcode = opcode,
                       .send_flags = flags};
            request.wr.rdma = {remote.address, remote.key};
        }
    }

    [[nodiscard]] ibv_send_wr& last() { return _requests.back(); }

    void post(const queue_pair& qp) {
        ibv_send_wr* bad = nullptr;
        must(ibv_post_send(qp.get(), _requests.data(), &bad), "ibv_post_send");
    }

private:
    std::vector<ibv_sge> _pieces;
    std::vector<ibv_send_wr> _requests;
};

struct sender {
    // Connected to itself.
    sender() { qp.connect(qp.address()); }
    explicit sender(const channel& other) { qp.connect(other.exchange(qp.address())); }

    // Empties its queues.
    void restart() const {
        qp.move_to(IBV_QPS_RESET);
        qp.connect(qp.address());
    }

    void reap(int completions, int at_once = 16) const {
        std::array<ibv_wc, 16> found; // NOLINT(cppcoreguidelines-pro-type-member-init)
        while (completions > 0) {
            const int count = ibv_poll_cq(cq.get(), std::min(completions, at_once), found.data());
            if (count < 0 || (count > 0 && found.at(count - 1).status != IBV_WC_SUCCESS)) {
                throw std::runtime_error("a request failed");
            }
            completions -= count;
        }
    }

    // Posts the list so many times, and waits for the last request, which alone is signalled.
    void burst(send_list& list, std::int64_t posts) const {
        for (std::int64_t i = 1; i < posts; ++i) {
            list.post(qp);
        }
        list.last().send_flags ^= IBV_SEND_SIGNALED;
        list.post(qp);
        list.last().send_flags ^= IBV_SEND_SIGNALED;
        reap(1);
    }

    void receive() const {
        ibv_sge piece = memory.piece(page_bytes, page_bytes);
        ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        must(ibv_post_recv(qp.get(), &request, &bad), "ibv_post_recv");
    }

    device hca;
    buffer memory{hca.pd(), 2 * page_bytes};
    completion_queue cq{hca, 2 * depth};
    queue_pair qp{hca.pd(), cq.get(), cq.get(), {.capacity = {depth, depth, 4, 1, 64}}};
};

void report_each(State& state, std::int64_t per_iteration) {
    state.counters["each"] = {static_cast<double>(per_iteration),
                              benchmark::Counter::kIsIterationInvariantRate |
                                  benchmark::Counter::kInvert};
}

// A drained send queue accepts requests and runs none, which leaves only their encoding.
void encode_send(State& state) {
    constexpr std::size_t length = 64;
    const sender end;
    send_list list{length,
                   IBV_WR_SEND,
                   std::vector(state.range(0), end.memory.piece(0, 8)),
                   {},
                   state.range(1) != 0 ? unsigned{IBV_SEND_INLINE} : 0};
    while (state.KeepRunning()) {
        end.qp.move_to(IBV_QPS_SQD);
        time_only(state, [&] {
            for (std::size_t posted = 0; posted < depth; posted += length) {
                list.post(end.qp);
            }
        });
        end.restart();
    }
    report_each(state, depth);
}
BENCHMARK(encode_send)
    ->ArgNames({"sges", "inline"})
    ->ArgsProduct({{1, 4}, {0, 1}})
    ->UseManualTime();

void encode_receive(State& state) {
    const sender end;
    while (state.KeepRunning()) {
        time_only(state, [&] {
            for (std::uint32_t i = 0; i < depth; ++i) {
                end.receive();
            }
        });
        end.restart();
    }
    report_each(state, depth);
}
BENCHMARK(encode_receive)->UseManualTime();

// Writes of no bytes need no key and no copy. A list shares one doorbell among its requests.
void doorbell(State& state) {
    const sender end;
    send_list list{static_cast<std::size_t>(state.range(0)), IBV_WR_RDMA_WRITE, {}};
    while (state.KeepRunning()) {
        end.burst(list, 64 / state.range(0));
    }
    report_each(state, 64);
}
BENCHMARK(doorbell)->ArgName("list")->Arg(1)->Arg(8)->Arg(64);

void poll_empty(State& state) {
    const sender end;
    ibv_wc found{};
    while (state.KeepRunning()) {
        benchmark::DoNotOptimize(ibv_poll_cq(end.cq.get(), 1, &found));
    }
}
BENCHMARK(poll_empty);

void poll_full(State& state) {
    const sender end;
    send_list list{depth, IBV_WR_RDMA_WRITE, {}, {}, IBV_SEND_SIGNALED};
    while (state.KeepRunning()) {
        list.post(end.qp);
        time_only(state, [&] { end.reap(depth, static_cast<int>(state.range(0))); });
    }
    report_each(state, depth);
}
BENCHMARK(poll_full)->ArgName("at_once")->Arg(1)->Arg(16)->UseManualTime();

// Writes of 8 bytes to one place, each under the next of so many keys.
void key_lookup(State& state) {
    const sender end;
    std::vector<region> regions;
    std::vector<std::uint32_t> keys;
    while (std::ssize(keys) < state.range(0)) {
        keys.push_back(regions.emplace_back(end.hca.pd(), end.memory.bytes(64, 8)).remote().key);
    }
    send_list list{1, IBV_WR_RDMA_WRITE, {end.memory.piece(0, 8)}, end.memory.remote(64)};
    std::size_t next = 0;
    while (state.KeepRunning()) {
        for (int i = 1; i < 64; ++i) {
            list.last().wr.rdma.rkey = keys[next];
            next = next + 1 == keys.size() ? 0 : next + 1;
            list.post(end.qp);
        }
        end.burst(list, 1);
    }
    report_each(state, 64);
}
BENCHMARK(key_lookup)->ArgName("live")->Arg(1)->Arg(1000)->Arg(10000);

// A whole message: both posts and both completions.
void send_to_self(State& state) {
    const sender end;
    send_list list{1, IBV_WR_SEND, {end.memory.piece(0, state.range(0))}, {}, IBV_SEND_SIGNALED};
    while (state.KeepRunning()) {
        end.receive();
        list.post(end.qp);
        end.reap(2);
    }
}
BENCHMARK(send_to_self)->ArgName("bytes")->Arg(8)->Arg(page_bytes);

void copy_sizes(benchmark::internal::Benchmark* family) {
    family->ArgName("bytes")->Arg(8)->Arg(256)->Arg(4096)->Arg(65536)->Arg(1 << 20)->Arg(16 << 20);
}

void copy_alone(State& state) {
    const std::size_t bytes = state.range(0);
    const pages from{bytes};
    const pages to{bytes};
    fill(from.span(), 1);
    while (state.KeepRunning()) {
        memory::ordered_copy(to.span().data(), from.span().data(), bytes);
        benchmark::ClobberMemory();
    }
    state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(copy_alone)->Apply(copy_sizes);

// Writes to another process whose memory can be reached only in the given ways.
void copy_to_process(State& state, const char* ways) {
    const std::size_t bytes = state.range(0);
    peer target{[&](const channel& parent) {
        setenv("UHCA_WAYS", ways, 1);
        const sender end{parent};
        const buffer memory{end.hca.pd(), std::max(bytes, page_bytes)};
        parent.send(memory.remote());
        parent.await(std::chrono::hours{1});
    }};
    const sender end{target};
    const buffer source{end.hca.pd(), bytes};
    fill(source.bytes(), 1);
    send_list list{1, IBV_WR_RDMA_WRITE, {source.whole()}, target.receive<remote_memory>()};
    end.burst(list, 1);
    while (state.KeepRunning()) {
        end.burst(list, 1);
    }
    state.SetBytesProcessed(state.iterations() * state.range(0));
    target.notify();
    target.join();
}
BENCHMARK_CAPTURE(copy_to_process, adopted, "map,adopt,vm")->Apply(copy_sizes)->UseRealTime();
BENCHMARK_CAPTURE(copy_to_process, process_vm, "vm")->Apply(copy_sizes)->UseRealTime();
BENCHMARK_CAPTURE(copy_to_process, proc_mem, "mem")->Apply(copy_sizes)->UseRealTime();

} // namespace
} // namespace uhca::micro
