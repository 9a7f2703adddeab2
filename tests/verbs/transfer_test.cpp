// Sends, writes, reads and atomics that succeed.
#include "support/status.h"
#include "verbs/fixtures.h"

#include <list>
#include <numeric>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr std::uint32_t immediate = 0x01020304;

// Both sides of every boundary that the engine might care about: word, line, packet and page.
constexpr std::array<std::size_t, 14> lengths{1,  2,   7,   8,    9,    63,   64,
                                              65, 199, 201, 1023, 1024, 1025, memory_bytes - 1};

// `bytes` holds the seed's pattern at `offset`, and is zero everywhere else.
verdict holds_only(std::span<const std::byte> bytes, std::size_t offset, std::size_t length,
                   std::uint64_t seed) {
    std::vector<std::byte> expected(bytes.size());
    fill(std::span{expected}.subspan(offset, length), seed);
    return same_bytes(bytes, expected);
}

void clear(const region& memory) {
    std::ranges::fill(memory.bytes(), std::byte{});
}

std::vector<std::byte> joined(const region& memory, const std::vector<ibv_sge>& pieces) {
    std::vector<std::byte> bytes;
    for (const ibv_sge& piece : pieces) {
        std::ranges::copy(memory.bytes(piece.addr - memory.remote().address, piece.length),
                          std::back_inserter(bytes));
    }
    return bytes;
}

// Two ways to cut 1500 bytes into pieces that are out of order and share no boundary.
constexpr std::size_t scattered_bytes = 1500;

std::vector<ibv_sge> four_pieces(const region& memory) {
    return {memory.piece(3000, 1), memory.piece(101, 700), memory.piece(2001, 796),
            memory.piece(5, 3)};
}

std::vector<ibv_sge> three_pieces(const region& memory) {
    return {memory.piece(2500, 333), memory.piece(0, 1100), memory.piece(1203, 67)};
}

class transfer : public two_ends {
protected:
    // Runs a test's body on an RC and on a UC connection.
    void on_rc_and_uc(const std::function<void()>& body) {
        for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
            SCOPED_TRACE(type == IBV_QPT_RC ? "RC" : "UC");
            create({.type = type});
            link();
            clear(here.memory);
            there([](side& end) { clear(end.memory); });
            body();
        }
    }

    // Posts a request, and returns its completion, which must be a success.
    ibv_wc perform(const request& work, ibv_wc_opcode opcode) {
        here.qp.post(work);
        return expect_success(here.cq.next(), here.qp.number(), work.id, opcode);
    }

    ibv_wc arrival(std::uint64_t id = 0, ibv_wc_opcode opcode = IBV_WC_RECV) {
        return expect_success(there([](side& end) { return end.cq.next(); }), their_address().qpn,
                              id, opcode);
    }

    void expect_there(std::size_t offset, std::size_t length, std::uint64_t seed) {
        there([=](side& end) {
            EXPECT_TRUE(holds_only(end.memory.bytes(), offset, length, seed));
            clear(end.memory);
        });
    }

private:
    static ibv_wc expect_success(const ibv_wc& done, std::uint32_t qpn, std::uint64_t id,
                                 ibv_wc_opcode opcode) {
        EXPECT_EQ(done.status, IBV_WC_SUCCESS);
        EXPECT_EQ(done.qp_num, qpn);
        EXPECT_EQ(done.wr_id, id);
        EXPECT_EQ(done.opcode, opcode);
        return done;
    }
};

INSTANTIATE_FOR(transfer, every_setting());

// Without this the settings could all take one path, and nobody would know.
TEST_P(transfer, only_whole_pages_are_adopted) {
    const region_status found = status_of_region(getpid(), here.memory.get()->lkey);
    const std::array<std::size_t, 3> whole_pages{3, 1, 0};
    const std::size_t adoptable = whole_pages.at(static_cast<std::size_t>(GetParam().memory));
    EXPECT_EQ(found.mapped_bytes, way_allowed("adopt") ? adoptable * page_bytes : 0) << found.why;
}

TEST_P(transfer, send_delivers_its_bytes_and_no_more) {
    on_rc_and_uc([&] {
        for (const std::size_t length : lengths) {
            const std::uint64_t id = 0xfedcba9800000000 + length;
            fill(here.memory.bytes(), length);
            receive_there(memory_bytes, ~id);
            perform(to_them(IBV_WR_SEND, length, id), IBV_WC_SEND);
            const ibv_wc received = arrival(~id);
            EXPECT_EQ(received.byte_len, length);
            EXPECT_EQ(received.wc_flags, 0U);
            expect_there(0, length, length);
        }
    });
}

TEST_P(transfer, send_fills_a_receive_exactly) {
    on_rc_and_uc([&] {
        fill(here.memory.bytes(), 1);
        receive_there(300);
        perform(to_them(IBV_WR_SEND, 300), IBV_WC_SEND);
        EXPECT_EQ(arrival().byte_len, 300U);
        expect_there(0, 300, 1);
    });
}

TEST_P(transfer, send_carries_immediate_data) {
    on_rc_and_uc([&] {
        for (const std::size_t length : {8, 3000}) { // one packet, and several
            fill(here.memory.bytes(), length);
            receive_there();
            request work = to_them(IBV_WR_SEND_WITH_IMM, length);
            work.immediate = immediate;
            perform(work, IBV_WC_SEND);
            const ibv_wc received = arrival();
            EXPECT_EQ(received.wc_flags, IBV_WC_WITH_IMM);
            EXPECT_EQ(received.imm_data, immediate);
            EXPECT_EQ(received.byte_len, length);
            expect_there(0, length, length);
        }
    });
}

TEST_P(transfer, send_gathers_and_receive_scatters) {
    on_rc_and_uc([&] {
        fill(here.memory.bytes(), 2);
        there([](side& end) { end.qp.receive(three_pieces(end.memory)); });
        perform({.pieces = four_pieces(here.memory)}, IBV_WC_SEND);
        EXPECT_EQ(arrival().byte_len, scattered_bytes);

        std::array<std::byte, scattered_bytes> sent{};
        std::ranges::copy(joined(here.memory, four_pieces(here.memory)), sent.begin());
        there([sent](side& end) {
            EXPECT_TRUE(same_bytes(joined(end.memory, three_pieces(end.memory)), sent));
            EXPECT_EQ(std::ranges::count(end.memory.bytes(), std::byte{}),
                      end.memory.bytes().size() - scattered_bytes);
        });
    });
}

TEST_P(transfer, small_send_scatters_across_regions) {
    link();
    fill(here.memory.bytes(), 3);
    there([](side& end) {
        const buffer& second = end.extra.emplace(end.hca.pd(), page_bytes);
        end.qp.receive({end.memory.piece(0, 10), second.piece(0, 20), end.memory.piece(10, 90)});
    });
    perform(to_them(IBV_WR_SEND, 50), IBV_WC_SEND);
    arrival();
    there([](side& end) {
        const std::vector<std::byte> bytes = pattern(50, 3);
        const std::span sent{bytes};
        EXPECT_TRUE(same_bytes(end.memory.bytes(0, 10), sent.first(10)));
        EXPECT_TRUE(same_bytes(end.spare().bytes(0, 20), sent.subspan(10, 20)));
        EXPECT_TRUE(same_bytes(end.memory.bytes(10, 20), sent.last(20)));
        EXPECT_TRUE(all_zero(end.memory.bytes(30, 70)));
    });
}

TEST_P(transfer, inline_data_needs_no_key_and_is_copied_at_the_post) {
    link();
    const std::uint32_t room = here.qp.granted().max_inline_data;
    std::vector<std::byte> unregistered = pattern(room, 4);
    const auto address = reinterpret_cast<std::uintptr_t>(unregistered.data());
    here.qp.post({.pieces = {{address, 5, bad_key}, {address + 5, room - 5, bad_key}},
                  .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED});
    fill(unregistered, 5);

    receive_there();
    EXPECT_TRUE(here.completes());
    EXPECT_EQ(arrival().byte_len, room);
    expect_there(0, room, 4);
}

TEST_P(transfer, write_places_its_bytes_and_no_more) {
    on_rc_and_uc([&] {
        for (const std::size_t length : lengths) {
            fill(here.memory.bytes(), length);
            request work = to_them(IBV_WR_RDMA_WRITE, length, length);
            work.remote = target + 1;
            perform(work, IBV_WC_RDMA_WRITE);
            expect_there(1, length, length);
        }
    });
}

TEST_P(transfer, write_reaches_the_last_byte_of_a_region) {
    link();
    const std::size_t last = here.memory.bytes().size() - 1;
    fill(here.memory.bytes(), 6);
    request work = to_them(IBV_WR_RDMA_WRITE, 1);
    work.remote = target + last;
    perform(work, IBV_WC_RDMA_WRITE);
    expect_there(last, 1, 6);
}

TEST_P(transfer, write_may_be_inline) {
    on_rc_and_uc([&] {
        fill(here.memory.bytes(), 7);
        request work = to_them(IBV_WR_RDMA_WRITE, 61);
        work.remote = target + 170;
        work.flags |= IBV_SEND_INLINE;
        perform(work, IBV_WC_RDMA_WRITE);
        expect_there(170, 61, 7);
    });
}

TEST_P(transfer, write_consumes_a_receive_only_for_immediate_data) {
    on_rc_and_uc([&] {
        for (const std::size_t length : {8, 3000}) {
            fill(here.memory.bytes(), length);
            there([](side& end) { end.qp.receive({end.memory.piece(3500, 4)}, 9); });
            perform(to_them(IBV_WR_RDMA_WRITE, length), IBV_WC_RDMA_WRITE);
            expect_there(0, length, length);

            request work = to_them(IBV_WR_RDMA_WRITE_WITH_IMM, length);
            work.immediate = immediate;
            perform(work, IBV_WC_RDMA_WRITE);
            const ibv_wc received = arrival(9, IBV_WC_RECV_RDMA_WITH_IMM);
            EXPECT_EQ(received.wc_flags, IBV_WC_WITH_IMM);
            EXPECT_EQ(received.imm_data, immediate);
            EXPECT_EQ(received.byte_len, length);
            expect_there(0, length, length);
        }
    });
}

TEST_P(transfer, read_fetches_its_bytes_and_no_more) {
    link();
    there([](side& end) { fill(end.memory.bytes().subspan(1), 8); });
    for (const std::size_t length : lengths) {
        request work = to_them(IBV_WR_RDMA_READ, length, length);
        work.remote = target + 1;
        EXPECT_EQ(perform(work, IBV_WC_RDMA_READ).byte_len, length);
        EXPECT_TRUE(holds_only(here.memory.bytes(), 0, length, 8));
    }
}

TEST_P(transfer, write_gathers_and_read_scatters) {
    link();
    fill(here.memory.bytes(), 9);
    const std::vector<std::byte> written = joined(here.memory, four_pieces(here.memory));
    perform({IBV_WR_RDMA_WRITE, four_pieces(here.memory), target}, IBV_WC_RDMA_WRITE);
    clear(here.memory);
    perform({IBV_WR_RDMA_READ, three_pieces(here.memory), target}, IBV_WC_RDMA_READ);
    EXPECT_TRUE(same_bytes(joined(here.memory, three_pieces(here.memory)), written));
}

TEST_P(transfer, fetch_and_add_returns_the_old_word_and_wraps) {
    link();
    for (const std::size_t offset : {0, 2048}) {
        there([offset](side& end) { set_word(end.memory, offset, 0xffffffff000000ff); });
        request work = to_them(IBV_WR_ATOMIC_FETCH_AND_ADD);
        work.remote = target + offset;
        work.compare_add = 0x200000001;
        EXPECT_EQ(perform(work, IBV_WC_FETCH_ADD).byte_len, 8U);
        EXPECT_EQ(word_at(here.memory, 0), 0xffffffff000000ff);
        EXPECT_EQ(there([offset](side& end) { return word_at(end.memory, offset); }), 0x100000100U);
    }
}

TEST_P(transfer, compare_and_swap_swaps_only_on_a_match) {
    link();
    constexpr std::uint64_t before = 0x0102030405060708;
    there([](side& end) { set_word(end.memory, 0, before); });
    request work = to_them(IBV_WR_ATOMIC_CMP_AND_SWP);
    work.swap = 0x1112131415161718;
    for (const std::uint64_t guess : {before ^ 1, before ^ (1UL << 63), before}) {
        clear(here.memory);
        work.compare_add = guess;
        EXPECT_EQ(perform(work, IBV_WC_COMP_SWAP).byte_len, 8U);
        EXPECT_EQ(word_at(here.memory, 0), before);
        EXPECT_EQ(there([](side& end) { return word_at(end.memory, 0); }),
                  guess == before ? work.swap : before);
    }
}

TEST_P(transfer, fenced_write_sends_what_the_read_before_it_fetched) {
    link();
    there([](side& end) { fill(end.memory.bytes(0, 500), 10); });
    request write_back = to_them(IBV_WR_RDMA_WRITE, 500, 1);
    write_back.remote = target + 1000;
    write_back.flags |= IBV_SEND_FENCE;
    post_all(here.qp, {to_them(IBV_WR_RDMA_READ, 500, 0), write_back});
    EXPECT_TRUE(complete_in_order(here.cq, 2));
    there([](side& end) { EXPECT_TRUE(holds_pattern(end.memory.bytes(1000, 500), 10)); });
}

// The receiver does not poll in between, so a send's deferred copy must not be left until then.
TEST_P(transfer, later_requests_do_not_overtake_a_send) {
    link();
    set_word(here.memory, 0, 100);
    set_word(here.memory, 8, 200);
    const auto after_a_send = [&](const request& work) {
        receive_there();
        post_all(here.qp, {to_them(IBV_WR_SEND), work});
        EXPECT_TRUE(here.completes());
        EXPECT_TRUE(here.completes());
        arrival();
        return there([](side& end) {
            const std::uint64_t word = word_at(end.memory, 0);
            clear(end.memory);
            return word;
        });
    };
    EXPECT_EQ(after_a_send({IBV_WR_RDMA_WRITE, {here.memory.piece(8, 8)}, target}), 200U);
    EXPECT_EQ(after_a_send({IBV_WR_RDMA_READ, {here.memory.piece(16, 8)}, target}), 100U);
    EXPECT_EQ(word_at(here.memory, 16), 100U);
    EXPECT_EQ(after_a_send({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                            .pieces = {here.memory.piece(24, 8)},
                            .remote = target,
                            .compare_add = 1}),
              101U);
}

TEST_P(transfer, requests_without_pieces_succeed_whatever_their_key) {
    on_rc_and_uc([&] {
        const remote_memory nowhere{0x1234, bad_key};
        there([](side& end) { post_all(end.qp, numbered(2, receive_request{})); });
        perform({.opcode = IBV_WR_SEND}, IBV_WC_SEND);
        EXPECT_EQ(arrival(0).byte_len, 0U);
        perform({.opcode = IBV_WR_RDMA_WRITE, .remote = nowhere}, IBV_WC_RDMA_WRITE);
        perform({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .remote = nowhere, .immediate = immediate},
                IBV_WC_RDMA_WRITE);
        const ibv_wc received = arrival(1, IBV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_EQ(received.byte_len, 0U);
        EXPECT_EQ(received.imm_data, immediate);
        if (here.qp.get()->qp_type == IBV_QPT_RC) {
            EXPECT_EQ(
                perform({.opcode = IBV_WR_RDMA_READ, .remote = nowhere}, IBV_WC_RDMA_READ).byte_len,
                0U);
        }
    });
}

TEST_P(transfer, empty_pieces_are_ignored_whatever_their_key) {
    SKIP_IF_STOCK(here.hca, passes_lengths_through);
    link();
    constexpr ibv_sge empty{0x1234, 0, bad_key};
    const remote_memory nowhere{0x1234, bad_key};
    perform({IBV_WR_RDMA_WRITE, {empty}, nowhere}, IBV_WC_RDMA_WRITE);
    perform({IBV_WR_RDMA_READ, {empty}, nowhere}, IBV_WC_RDMA_READ);

    fill(here.memory.bytes(), 11);
    there([empty](side& end) {
        end.qp.receive({empty});
        end.qp.receive({empty, end.memory.piece(0, 5), empty, end.memory.piece(5, 100)});
    });
    perform({.pieces = {empty}}, IBV_WC_SEND);
    EXPECT_EQ(arrival().byte_len, 0U);
    perform({.pieces = {here.memory.piece(0, 9), empty, here.memory.piece(9, 11)}}, IBV_WC_SEND);
    EXPECT_EQ(arrival().byte_len, 20U);
    expect_there(0, 20, 11);
}

class large_transfer : public transfer {};
INSTANTIATE_FOR(large_transfer, some_settings());

TEST_P(large_transfer, moves_megabytes_each_way) {
    static constexpr std::size_t length = (3 << 20) + 17;
    link();
    const buffer ours{here.hca.pd(), length};
    const remote_memory theirs = there([](side& end) {
        const buffer& memory = end.extra.emplace(end.hca.pd(), length);
        end.qp.receive({memory.whole()});
        return memory.remote();
    });
    const auto expect_pattern = [&](std::uint64_t seed) {
        there([seed](side& end) { EXPECT_TRUE(holds_pattern(end.spare().bytes(), seed)); });
    };

    fill(ours.bytes(), 1);
    perform({.pieces = {ours.whole()}}, IBV_WC_SEND);
    EXPECT_EQ(arrival().byte_len, length);
    expect_pattern(1);

    fill(ours.bytes(), 2);
    perform({IBV_WR_RDMA_WRITE, {ours.whole()}, theirs}, IBV_WC_RDMA_WRITE);
    expect_pattern(2);

    clear(ours);
    perform({IBV_WR_RDMA_READ, {ours.whole()}, theirs}, IBV_WC_RDMA_READ);
    EXPECT_TRUE(holds_pattern(ours.bytes(), 2));
}

TEST(stack_memory, serves_as_source_and_target_between_processes) {
    // Each side fills one third of its array, and sends and writes it to the other's.
    const auto trade = [](const channel& other, std::uint64_t ours, std::uint64_t theirs) {
        constexpr std::size_t third = 2 * page_bytes;
        std::array<std::byte, 3 * third> on_stack{};
        const device hca;
        const region memory{hca.pd(), on_stack};
        const endpoint end{hca};
        fill(memory.bytes(0, third), ours);
        end.qp.connect(other.exchange(end.qp.address()));
        end.qp.receive({memory.piece(third, third)});
        const remote_memory target = other.exchange(memory.remote(2 * third));
        post_all(end.qp, {{IBV_WR_RDMA_WRITE, {memory.piece(0, third)}, target},
                          {IBV_WR_SEND, {memory.piece(0, third)}}});
        for (int each = 0; each < 3; ++each) {
            EXPECT_TRUE(completes(end.cq));
        }
        EXPECT_TRUE(holds_pattern(memory.bytes(third, third), theirs));
        EXPECT_TRUE(holds_pattern(memory.bytes(2 * third, third), theirs));
        other.meet();
    };
    peer child{[&](const channel& parent) { trade(parent, 1, 2); }};
    trade(child, 2, 1);
    child.join();
}

TEST_F(loopback, qp_can_be_connected_to_itself) {
    sender.qp.connect(sender.qp.address());
    fill(sender.memory.bytes(0, 100), 1);
    sender.qp.receive({sender.memory.piece(1000, 100)});
    sender.qp.post({.pieces = {sender.memory.piece(0, 100)}});
    EXPECT_TRUE(completes(sender.cq));
    EXPECT_TRUE(completes(sender.cq));
    EXPECT_TRUE(holds_pattern(sender.memory.bytes(1000, 100), 1));
}

// Several processes add 1 to a word of ours. `views` are the regions through which they do so.
class contended_word : public testing::Test {
protected:
    static constexpr std::size_t additions = 4000;
    using old_values = std::array<std::uint64_t, additions>;

    static void add(const channel& parent) {
        const device hca;
        const endpoint end{hca};
        end.qp.connect(parent.exchange(end.qp.address()));
        const auto word = parent.receive<remote_memory>();
        parent.await();
        old_values seen{};
        for (std::uint64_t& old : seen) {
            end.qp.post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                         .pieces = {end.memory.piece(0, 8)},
                         .remote = word,
                         .compare_add = 1});
            ASSERT_TRUE(completes(end.cq));
            old = word_at(end.memory, 0);
        }
        parent.send(seen);
    }

    void expect_no_addition_lost(const std::vector<const region*>& views) {
        std::list<endpoint> ends;
        for (const peer& adder : _adders) {
            const queue_pair& qp = ends.emplace_back(hca).qp;
            qp.connect(adder.exchange(qp.address()));
            adder.send(views.at(ends.size() % views.size())->remote());
        }
        std::ranges::for_each(_adders, &peer::notify);
        std::vector<std::uint64_t> seen;
        for (peer& adder : _adders) {
            std::ranges::copy(adder.receive<old_values>(), std::back_inserter(seen));
            adder.join();
        }
        std::vector<std::uint64_t> each_once(seen.size());
        std::iota(each_once.begin(), each_once.end(), 0);
        std::ranges::sort(seen);
        EXPECT_EQ(seen, each_once);
        EXPECT_EQ(word_at(*views.at(0), 0), seen.size());
    }

private:
    std::array<peer, 3> _adders{peer{add}, peer{add}, peer{add, host_of_other_chip()}};

protected:
    device hca;
};

TEST_F(contended_word, in_a_whole_page_loses_no_addition) {
    const buffer page{hca.pd(), page_bytes};
    expect_no_addition_lost({&page});
}

TEST_F(contended_word, in_a_small_heap_block_loses_no_addition) {
    std::vector<std::byte> block(8);
    const region word{hca.pd(), block};
    expect_no_addition_lost({&word});
}

TEST_F(contended_word, reached_in_two_ways_loses_no_addition) {
    const pages memory{page_bytes};
    const region word{hca.pd(), memory.span().first(8)};
    const region page{hca.pd(), memory.span()};
    expect_no_addition_lost({&word, &page});
}

} // namespace
} // namespace uhca::test
