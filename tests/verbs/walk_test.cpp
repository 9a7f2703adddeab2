// A seeded random walk over the verbs. Pairs of threads, in one process or in two and on either
// chip, each play a script (walk_script.h) and check every completion and every byte against it.
// The threads of a process share its context, its PD and, for some links, a CQ.
#include "verbs/fixtures.h"
#include "verbs/walk_script.h"

#include <list>
#include <map>
#include <mutex>

namespace uhca::test::walk {
namespace {

// The fields of a completion that verbs defines for its kind and status.
struct outcome {
    std::uint64_t id = 0;
    ibv_wc_status status = IBV_WC_SUCCESS;
    int opcode = 0;
    std::uint32_t length = 0;
    std::optional<std::uint32_t> immediate;

    bool operator==(const outcome&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const outcome& done) {
    return stream << "\n  " << done.id << ": " << ibv_wc_status_str(done.status) << ", opcode "
                  << done.opcode << ", " << done.length << " bytes, immediate "
                  << testing::PrintToString(done.immediate);
}

outcome outcome_of(const ibv_wc& done) {
    if (done.status != IBV_WC_SUCCESS) {
        return {done.wr_id, done.status};
    }
    const bool received = (done.opcode & IBV_WC_RECV) != 0;
    const bool has_length = done.opcode != IBV_WC_SEND && done.opcode != IBV_WC_RDMA_WRITE;
    const bool has_immediate = received && (done.wc_flags & IBV_WC_WITH_IMM) != 0;
    return {done.wr_id, done.status, done.opcode, has_length ? done.byte_len : 0,
            has_immediate ? std::optional{done.imm_data} : std::nullopt};
}

outcome outcome_at_sender(const operation& sent, std::uint64_t id) {
    static const std::map<ibv_wr_opcode, ibv_wc_opcode> fetching{
        {IBV_WR_RDMA_READ, IBV_WC_RDMA_READ},
        {IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP},
        {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD}};
    if (sent.status != IBV_WC_SUCCESS) {
        return {id, sent.status};
    }
    if (sent.fetches()) {
        return {id, IBV_WC_SUCCESS, fetching.at(sent.opcode), sent.length};
    }
    return {id, IBV_WC_SUCCESS, sent.is_send() ? IBV_WC_SEND : IBV_WC_RDMA_WRITE};
}

outcome outcome_at_receiver(const operation& sent, std::uint64_t id, std::uint32_t header_bytes) {
    if (sent.status != IBV_WC_SUCCESS) {
        return {id, IBV_WC_WR_FLUSH_ERR};
    }
    return {id, IBV_WC_SUCCESS, sent.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
            header_bytes + sent.length,
            sent.has_immediate() ? std::optional{sent.immediate} : std::nullopt};
}

// A CQ that any thread may poll, putting aside what it finds for the others.
class sorting_cq {
public:
    explicit sorting_cq(const device& hca) : _cq(hca, sizes[0]) {}

    [[nodiscard]] ibv_cq* get() const { return _cq.get(); }

    void resize(std::uint64_t choice) const {
        must(ibv_resize_cq(get(), sizes.at(choice % sizes.size())), "ibv_resize_cq");
    }

    // Polls once, and hands over what has been found for this QP so far.
    std::vector<ibv_wc> take(std::uint32_t qpn) {
        std::array<ibv_wc, 5> found{};
        const int count = ibv_poll_cq(get(), found.size(), found.data());
        must(count < 0 ? EIO : 0, "ibv_poll_cq");
        const std::scoped_lock lock{_mutex};
        for (const ibv_wc& done : std::span{found}.first(count)) {
            _aside[done.qp_num].push_back(done);
        }
        auto ours = _aside.extract(qpn);
        return ours ? std::move(ours.mapped()) : std::vector<ibv_wc>{};
    }

    [[nodiscard]] bool is_empty() const { return _aside.empty() && !_cq.poll(); }

private:
    static constexpr std::array sizes{511, 1023, 2047};

    completion_queue _cq;
    std::mutex _mutex;
    std::map<std::uint32_t, std::vector<ibv_wc>> _aside;
};

// One end of one script.
class walker {
public:
    walker(const device& hca, sorting_cq& shared_cq, const channel& partner, std::uint64_t seed,
           std::size_t end)
        : _hca(hca), _shared_cq(shared_cq), _partner(partner), _end(end), _script(seed),
          _whim(seed + 1 + end) {}

    void walk(int rounds) {
        for (int round = 0; round < rounds && !testing::Test::HasFailure(); ++round) {
            SCOPED_TRACE(testing::Message() << "end " << _end << ", round " << round);
            play();
        }
        EXPECT_TRUE(_own_cq.is_empty());
    }

private:
    // Receives' ids have the top bit set, and each kind counts up through the whole walk.
    static constexpr std::uint64_t first_receive_id = 1ULL << 63;

    struct introduction {
        qp_address address;
        remote_memory memory;
    };

    [[nodiscard]] const queue_pair& qp() const { return *_qp; }
    [[nodiscard]] sorting_cq& cq() { return _link.shared_cq ? _shared_cq : _own_cq; }
    [[nodiscard]] bool datagrams() const { return _link.type == IBV_QPT_UD; }

    void play() {
        const round_plan round = _script.next_round();
        const end_plan& ours = round.ends.at(_end);
        const end_plan& theirs = round.ends.at(1 - _end);
        prepare(round, ours);

        _due.clear();
        if (!ours.late_receives) {
            post_receives(theirs.operations);
        }
        _partner.meet();
        post_sends(ours);
        if (ours.first == chore::resize_cq) {
            cq().resize(_whim()); // while completions arrive
        }
        if (ours.late_receives) {
            post_receives(theirs.operations);
        }
        check_completions();
        _partner.meet();
        EXPECT_TRUE(same_bytes(_memory.bytes(), _script.memory(_end)));
    }

    void prepare(const round_plan& round, const end_plan& ours) {
        if (round.new_link) {
            rebuild(*round.new_link);
        } else if (round.reconnect) {
            qp().move_to(IBV_QPS_RESET);
        }
        if (ours.first == chore::new_key) {
            _memory = region{_hca.pd(), _memory.bytes()};
        } else if (ours.first == chore::new_memory) {
            move_house();
        }
        fill(_memory.bytes(source_zone, zone_bytes), ours.source_seed);

        _other = _partner.exchange(introduction{qp().address(), _memory.remote()});
        if (round.new_link || round.reconnect) {
            qp().connect(_other.address, {.mtu = _link.mtu});
            _route = _hca.address_handle(_other.address.lid);
        }
    }

    void rebuild(const link_plan& link) {
        _link = link;
        _qp.reset();
        _srq = link.with_srq
                   ? std::make_unique<shared_receive_queue>(_hca.pd(), link.depth, max_pieces + 1)
                   : nullptr;
        _qp = std::make_unique<queue_pair>(
            _hca.pd(), cq().get(), cq().get(),
            qp_options{link.type,
                       {link.depth, link.depth, max_pieces, max_pieces + 1, max_inline_bytes},
                       _srq ? _srq->get() : nullptr,
                       link.signal_all});
    }

    // Goes back and forth between the pages that were registered before any thread started, and so
    // could be adopted, and a fresh block of the heap.
    void move_house() {
        const bool at_home = _memory.bytes().data() == _home.bytes().data();
        std::vector<std::byte> block(at_home ? arena_bytes : 0);
        const std::span<std::byte> next = at_home ? block : _home.bytes().first(arena_bytes);
        std::ranges::copy(_memory.bytes(), next.begin());
        _memory = region{_hca.pd(), next};
        _heap = std::move(block);
    }

    [[nodiscard]] std::vector<ibv_sge> located(const std::vector<extent>& pieces) const {
        std::vector<ibv_sge> list;
        list.reserve(pieces.size());
        for (const extent& piece : pieces) {
            list.push_back(_memory.piece(piece.offset, piece.length));
        }
        return list;
    }

    // Posts the list in parts of random lengths.
    template <typename Request, typename Post>
    void in_parts(const std::vector<Request>& list, Post post) {
        for (std::span rest{list}; !rest.empty();) {
            const std::size_t count = 1 + _whim() % rest.size();
            must(post(rest.first(count)).error, "posting");
            rest = rest.subspan(count);
        }
    }

    void post_receives(const std::vector<operation>& incoming) {
        std::vector<receive_request> list;
        for (const operation& each : incoming) {
            if (!each.takes_receive()) {
                continue;
            }
            receive_request& next = list.emplace_back(located(each.receive_pieces), _receive_id++);
            if (datagrams()) {
                next.pieces.insert(next.pieces.begin(), _home.piece(arena_bytes, grh_bytes));
            }
            if (each.status == IBV_WC_SUCCESS || !_srq) {
                _due.push_back(outcome_at_receiver(each, next.id, datagrams() ? grh_bytes : 0));
            }
        }
        in_parts(list, [&](auto part) {
            return _srq ? _srq->try_receive(part) : qp().try_receive(part);
        });
    }

    void post_sends(const end_plan& plan) {
        std::vector<request> list;
        for (const operation& each : plan.operations) {
            request& next = list.emplace_back(
                request{each.opcode,
                        located(each.pieces),
                        _other.memory + each.remote_offset,
                        {datagrams() ? _route.get() : nullptr, _other.address.qpn},
                        _send_id++,
                        each.flags,
                        each.immediate,
                        each.compare_add,
                        each.swap});
            if (each.status == IBV_WC_REM_ACCESS_ERR) {
                next.remote.key ^= 0x80000000;
            }
            if (each.status != IBV_WC_SUCCESS || _link.signal_all ||
                (each.flags & IBV_SEND_SIGNALED) != 0) {
                _due.push_back(outcome_at_sender(each, next.id));
            }
        }
        // An end without sends is about to be broken by the other, and could not leave SQD.
        const bool drain = plan.first == chore::drain && !list.empty();
        if (drain) {
            qp().move_to(IBV_QPS_SQD);
        }
        in_parts(list, [&](auto part) { return qp().try_post(part); });
        if (drain) {
            qp().move_to(IBV_QPS_RTS);
        }
    }

    void check_completions() {
        std::vector<outcome> found;
        std::vector<outcome> receives;
        EXPECT_TRUE(wait_until([&] {
            for (const ibv_wc& done : cq().take(qp().number())) {
                (done.wr_id < first_receive_id ? found : receives).push_back(outcome_of(done));
            }
            return found.size() + receives.size() >= _due.size();
        }));
        found.insert(found.end(), receives.begin(), receives.end());
        if (_link.shared_cq) {
            std::ranges::sort(found, {}, &outcome::id); // threads may have swapped them
        }
        std::ranges::sort(_due, {}, &outcome::id);
        EXPECT_EQ(found, _due);
    }

    const device& _hca;
    sorting_cq& _shared_cq;
    const channel& _partner;
    std::size_t _end;
    script _script;
    std::mt19937_64 _whim; // for choices that the other end need not know

    buffer _home{_hca.pd(), arena_bytes + page_bytes}; // its last page takes routing headers
    std::vector<std::byte> _heap;
    region _memory{_hca.pd(), _home.bytes().first(arena_bytes)};

    link_plan _link{};
    sorting_cq _own_cq{_hca};
    std::unique_ptr<shared_receive_queue> _srq;
    std::unique_ptr<queue_pair> _qp;
    owned<ibv_ah> _route;
    introduction _other;

    std::uint64_t _send_id = 0;
    std::uint64_t _receive_id = first_receive_id;
    std::vector<outcome> _due;
};

// The processes at the two ends of each script. The last process is on the other chip.
constexpr std::size_t process_count = 3;
constexpr std::array<std::array<std::size_t, 2>, 5> pairings{
    {{0, 0}, {0, 1}, {1, 2}, {2, 0}, {1, 1}}};

void walk_as(std::size_t process, const std::vector<std::array<channel, 2>>& channels) {
    const device hca;
    sorting_cq shared_cq{hca};
    std::list<walker> walkers;
    for (std::size_t pair = 0; pair < pairings.size(); ++pair) {
        for (std::size_t end = 0; end < 2; ++end) {
            if (pairings.at(pair).at(end) == process) {
                walkers.emplace_back(hca, shared_cq, channels[pair].at(end),
                                     seed() * 100 + pair * 10, end);
            }
        }
    }
    std::vector<std::jthread> threads;
    for (walker& each : walkers) {
        threads.emplace_back([&each] { EXPECT_NO_THROW(each.walk(long_run() ? 10'000 : 300)); });
    }
    threads.clear();
    EXPECT_TRUE(shared_cq.is_empty());
}

TEST(random_walk, agrees_with_its_model) {
    SCOPED_TRACE(testing::Message() << "UHCA_TEST_SEED=" << seed());
    const std::string other_host = host_of_other_chip();
    std::vector<std::array<channel, 2>> channels;
    std::generate_n(std::back_inserter(channels), pairings.size(), channel_pair);
    std::list<peer> processes;
    for (std::size_t process = 0; process < process_count; ++process) {
        processes.emplace_back([&](const channel&) { walk_as(process, channels); },
                               process + 1 == process_count ? other_host : std::string{});
    }
    for (peer& process : processes) {
        process.join(15 * patience);
    }
}

} // namespace
} // namespace uhca::test::walk
