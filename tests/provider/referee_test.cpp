// The distribution's libmthca was written for real cards, so ours must write the same bytes. Each
// provider drives a mock card through the same random steps, and after every step their WQEs, CQ
// rings, address vectors, records, doorbells and completions are compared.
//
// Every intended difference is in `intended_differences` or, if it takes a request that the walk
// never makes, in the list above `walk`.
#include "provider/extended.h"
#include "provider/mock_card.h"
#include "support/expect.h"
#include "support/settings.h"

#include <deque>
#include <fmt/format.h>
#include <random>

namespace uhca::test {
namespace {

using bytes = std::vector<std::byte>;

struct setup {
    hw::chip chip;
    qp_options qp;
    std::uint32_t srq_depth; // 0: none
    std::uint32_t srq_sges;
    std::vector<ibv_ah_attr> paths;
};

// All that the card could see. Records go by what they are for, not by where they lie: ours are
// spread over their page, so that two cores do not share a cache line.
struct snapshot {
    bytes sq;
    bytes rq; // or the SRQ
    bytes cq;
    bytes address_vectors;
    std::vector<std::uint64_t> records;
};

// One provider, with the objects of a setup.
class player {
public:
    player(const setup& plan, provider driver)
        : card({.chip = plan.chip, .driver = driver}),
          channel(own(ibv_create_comp_channel(card.hca.context()))), cq(card.hca, 7, channel.get()),
          srq(plan.srq_depth == 0 ? nullptr
                                  : std::make_unique<shared_receive_queue>(
                                        card.hca.pd(), plan.srq_depth, plan.srq_sges)),
          qp(create_qp(plan.qp, driver)) {
        for (ibv_ah_attr path : plan.paths) {
            handles.push_back(own(ibv_create_ah(card.hca.pd(), &path)));
        }
        if (!handles.empty() && plan.chip == hw::chip::tavor) {
            vectors = card.regions.rbegin()->second;
        }
        qp.connect({});
    }

    [[nodiscard]] const mock_driver::ring& sq() const { return card.qps.at(qp.number()).sq; }
    [[nodiscard]] const mock_driver::ring& rq() const {
        return srq ? card.srqs.at(srq->get()->handle) : card.qps.at(qp.number()).rq;
    }

    [[nodiscard]] snapshot look() const {
        const auto copy = [](auto part) {
            return bytes{std::as_bytes(part).begin(), std::as_bytes(part).end()};
        };
        const auto wqes = [&](const mock_driver::ring& ring) {
            return copy(std::span{ring.buffer + ring.shape.offset, ring.buffer + ring.shape.end()});
        };
        const mock_driver::cq& completions = card.cqs.at(cq.get()->handle);
        snapshot seen{wqes(sq()), wqes(rq()), copy(completions.entries), copy(vectors.bytes), {}};
        for (const mock_driver::record& record :
             {sq().counter, rq().counter, completions.consumer, completions.arm}) {
            if (record.words != nullptr) {
                seen.records.push_back(std::bit_cast<hw::be64>(*record.words).value());
            }
        }
        return seen;
    }

    mock_card card;
    owned<ibv_comp_channel> channel;
    completion_queue cq;
    std::unique_ptr<shared_receive_queue> srq;
    queue_pair qp;
    std::vector<owned<ibv_ah>> handles;
    mock_driver::region vectors{}; // Tavor's

private:
    [[nodiscard]] queue_pair create_qp(qp_options options, provider driver) const {
        options.srq = srq ? srq->get() : nullptr;
        return driver == provider::ours ? extended_qp(card.hca.pd(), cq.get(), options)
                                        : queue_pair{card.hca.pd(), cq.get(), cq.get(), options};
    }
};

template <typename Segment, typename Change>
void for_each_wqe(bytes& wqes, const mock_driver::ring& ring, std::uint32_t units, Change change) {
    for (std::size_t start = 0; start < wqes.size(); start += ring.shape.stride) {
        change(*reinterpret_cast<Segment*>(&wqes[start + units * hw::wqe_unit]));
    }
}

// Each erases one difference from a snapshot, and nothing else.
struct difference {
    const char* reason;
    void (*erase)(const player&, snapshot&);
};

const std::array<difference, 3> intended_differences{{
    {"libmthca keeps an SRQ's free list in word c of each WQE. The card never reads that word, and "
     "we keep the list apart, so that posting need not read lines that the device has cached.",
     [](const player& one, snapshot& seen) {
         if (one.srq) {
             for_each_wqe<hw::next_segment>(seen.rq, one.rq(), 0,
                                            [](auto& wqe) { wqe.immediate = hw::be32{0}; });
         }
     }},
    {"The links in Arbel's RQ give libmthca's size for the SGEs requested, although a post may use "
     "all that were granted. Ours give the size for all.",
     [](const player& one, snapshot& seen) {
         if (!one.srq && one.card.card.chip == hw::chip::arbel) {
             for_each_wqe<hw::next_segment>(seen.rq, one.rq(), 0,
                                            [](auto& wqe) { wqe.link_size = hw::be32{0}; });
         }
     }},
    {"Tavor's datagram WQEs hold the address of a vector, and the two providers' pages cannot lie "
     "at "
     "one address. The offset in the page is compared instead.",
     [](const player& one, snapshot& seen) {
         if (one.vectors.bytes.empty()) {
             return;
         }
         for_each_wqe<hw::tavor_datagram_segment>(seen.sq, one.sq(), 1, [&](auto& segment) {
             if (segment.vector_lkey.value() != 0) {
                 segment.vector_address =
                     hw::be64{segment.vector_address.value() - one.vectors.iova};
             }
         });
     }},
}};

snapshot comparable(const player& one) {
    snapshot seen = one.look();
    for (const difference& intended : intended_differences) {
        intended.erase(one, seen);
    }
    return seen;
}

// The members that ibv_poll_cq's manual page defines for this completion.
std::string defined_part(const ibv_wc& wc) {
    std::string text = fmt::format("id {} status {} qp {:#x}", wc.wr_id, +wc.status, wc.qp_num);
    if (wc.status != IBV_WC_SUCCESS) {
        return text + fmt::format(" vendor {}", wc.vendor_err);
    }
    text += fmt::format(" opcode {} flags {}", +wc.opcode, wc.wc_flags);
    if (wc.opcode >= IBV_WC_RDMA_READ) {
        text += fmt::format(" bytes {}", wc.byte_len);
    }
    if ((wc.opcode & IBV_WC_RECV) != 0) {
        text +=
            fmt::format(" from {:#x} lid {} sl {} path {} immediate {}", wc.src_qp, wc.slid, wc.sl,
                        wc.dlid_path_bits, (wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? wc.imm_data : 0);
    }
    return text;
}

// The walk never does what the two are meant to answer differently. card_test.cpp has a test of
// each, under Defect: a request that is invalid, or posted in the wrong state; an SGE of 0 bytes or
// 2 GiB; a static rate; a CQE for an unknown QP, or with syndrome 2; shrinking a CQ too far.
class walk {
public:
    walk(hw::chip chip, std::uint64_t seed)
        : _random(seed), _plan(make_setup(chip)), _ours(_plan, provider::ours),
          _stock(_plan, provider::stock) {}

    void run(unsigned steps) {
        ASSERT_FALSE(_ours.card.hca.stock_provider());
        ASSERT_TRUE(_stock.card.hca.stock_provider());
        compare();
        for (unsigned step = 0; step < steps && !testing::Test::HasFailure(); ++step) {
            const std::uint32_t choice = below(100);
            SCOPED_TRACE(fmt::format("step {}, choice {}", step, choice));
            take_step(choice);
            compare();
        }
    }

private:
    struct outstanding {
        std::uint32_t slot;
        hw::opcode opcode;
    };

    std::uint32_t word() { return static_cast<std::uint32_t>(_random()); }
    std::uint32_t below(std::size_t limit) { return static_cast<std::uint32_t>(_random() % limit); }
    bool one_in(std::uint32_t odds) { return below(odds) == 0; }
    // Mostly small, so that rings fill and wrap, and now and then more than one doorbell can count.
    std::uint32_t depth() { return one_in(6) ? 250 + below(400) : 1 + below(12); }

    setup make_setup(hw::chip chip) {
        setup plan{chip, {}, one_in(3) ? depth() : 0, below(9), {}};
        plan.qp.type = std::array{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}.at(below(3));
        const std::uint32_t most_sges = one_in(4) ? hw::limits_of(chip).sges : 4;
        plan.qp.capacity = {depth(), depth(), below(most_sges + 1), below(most_sges + 1),
                            one_in(2) ? 0 : below(429)};
        if (plan.srq_depth != 0) {
            plan.qp.capacity.max_recv_wr = plan.qp.capacity.max_recv_sge = 0;
        }
        for (int count = plan.qp.type == IBV_QPT_UD ? 3 : 0; count > 0; --count) {
            const auto byte_below = [&](unsigned limit) {
                return static_cast<std::uint8_t>(below(limit));
            };
            plan.paths.push_back({.grh = {.dgid = {.global = {_random(), _random()}},
                                          .flow_label = below(1U << 20),
                                          .sgid_index = byte_below(hw::gid_table_length),
                                          .hop_limit = byte_below(256),
                                          .traffic_class = byte_below(256)},
                                  .dlid = static_cast<std::uint16_t>(word()),
                                  .sl = byte_below(16),
                                  .src_path_bits = byte_below(128),
                                  .is_global = byte_below(2),
                                  .port_num = static_cast<std::uint8_t>(1 + below(2))});
        }
        return plan;
    }

    void take_step(std::uint32_t choice) {
        if (choice < 25) {
            post_sends();
        } else if (choice < 45) {
            post_receives();
        } else if (choice < 58) {
            complete_sends();
        } else if (choice < 72) {
            complete_receives();
        } else if (choice < 86) {
            poll(1 + below(8));
        } else if (choice < 93) {
            arm();
        } else if (choice < 97) {
            resize_cq();
        } else if (choice < 99) {
            reset();
        } else {
            flush_sends();
        }
    }

    void compare() {
        const snapshot ours = comparable(_ours);
        const snapshot stock = comparable(_stock);
        EXPECT_TRUE(same_bytes(ours.sq, stock.sq));
        EXPECT_TRUE(same_bytes(ours.rq, stock.rq));
        EXPECT_TRUE(same_bytes(ours.cq, stock.cq));
        EXPECT_TRUE(same_bytes(ours.address_vectors, stock.address_vectors));
        EXPECT_EQ(ours.records, stock.records);
        EXPECT_EQ(_ours.card.doorbells, _stock.card.doorbells);
        _ours.card.doorbells.clear();
        _stock.card.doorbells.clear();
    }

    template <typename Action>
    void on_both(Action action) {
        action(_ours);
        action(_stock);
    }

    std::vector<ibv_sge> random_pieces(std::uint32_t count) {
        std::vector<ibv_sge> pieces(count);
        for (ibv_sge& piece : pieces) {
            piece = {_random(), 1 + below(hw::max_message_bytes - 1), 0x200 + below(1U << 31)};
        }
        return pieces;
    }

    std::vector<ibv_sge> inline_pieces(std::uint32_t count) {
        std::vector<ibv_sge> pieces(count);
        std::uint32_t room = _ours.qp.granted().max_inline_data;
        for (ibv_sge& piece : pieces) {
            piece = {reinterpret_cast<std::uintptr_t>(&_payload[below(page_bytes / 2)]),
                     one_in(8) ? room : below(room + 1), 0};
            room -= piece.length;
        }
        return pieces;
    }

    request random_request() {
        request one{.remote = {_random(), word()},
                    .id = _random(),
                    .flags = below(8), // fence, signalled and solicited
                    .immediate = word(),
                    .compare_add = _random(),
                    .swap = _random()};
        do {
            one.opcode = static_cast<ibv_wr_opcode>(below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
        } while (((operations_of(_plan.qp.type) >> one.opcode) & 1) == 0);

        const std::uint32_t count = below(_ours.qp.granted().max_send_sge + 1);
        if (one.opcode < IBV_WR_RDMA_READ && one_in(3)) {
            one.flags |= IBV_SEND_INLINE;
            one.pieces = inline_pieces(count);
        } else {
            one.pieces = random_pieces(one.opcode > IBV_WR_RDMA_READ ? 1 : count);
        }
        one.to = {nullptr, below(1U << 24), word()};
        return one;
    }

    static std::vector<request> addressed(std::vector<request> list, const player& one) {
        for (request& each : list) {
            if (!one.handles.empty()) {
                each.to.ah = one.handles[each.id % one.handles.size()].get();
            }
        }
        return list;
    }

    std::uint32_t list_length(const mock_driver::ring& ring) {
        return 1 + below(one_in(2) ? 3 : ring.shape.depth + 2);
    }

    void post_sends() {
        constexpr std::array opcodes{hw::opcode::rdma_write, hw::opcode::rdma_write_immediate,
                                     hw::opcode::send,       hw::opcode::send_immediate,
                                     hw::opcode::rdma_read,  hw::opcode::compare_swap,
                                     hw::opcode::fetch_add};
        std::vector<request> list(list_length(_ours.sq()));
        std::ranges::generate(list, [&] { return random_request(); });

        const posted stock = _stock.qp.try_post(addressed(list, _stock));
        if (stock.error == 0 && one_in(2)) {
            EXPECT_EQ(post_extended(_ours.qp, addressed(list, _ours)), 0);
        } else {
            EXPECT_EQ(_ours.qp.try_post(addressed(list, _ours)), as_ours(stock));
        }
        for (const request& one : std::span{list}.first(stock.accepted)) {
            _sends.push_back({_sends_posted++ % _ours.sq().shape.depth, opcodes.at(one.opcode)});
        }
    }

    // libmthca returns -1 for a full queue.
    static posted as_ours(posted stock) { return {stock.error == 0 ? 0 : ENOMEM, stock.accepted}; }

    void post_receives() {
        const std::uint32_t most_sges =
            _ours.srq ? _plan.srq_sges : _ours.qp.granted().max_recv_sge;
        std::vector<receive_request> list(list_length(_ours.rq()));
        for (receive_request& one : list) {
            one = {random_pieces(below(most_sges + 1)), _random()};
        }
        const auto post = [&](const player& one) {
            return one.srq ? one.srq->try_receive(list) : one.qp.try_receive(list);
        };
        const posted stock = post(_stock);
        EXPECT_EQ(post(_ours), as_ours(stock));
        for (std::size_t count = stock.accepted; count > 0; --count) {
            _receives.push_back(next_receive_slot());
        }
    }

    // The card starts at slot 0 and follows the links.
    std::uint32_t next_receive_slot() {
        const std::uint32_t slot = _next_receive;
        const std::uint32_t link = _stock.rq().at(slot).link_address.value();
        _next_receive = (link & hw::next_segment::address_mask) / _stock.rq().shape.stride;
        return slot;
    }

    [[nodiscard]] bool cq_has_room() const { return std::cmp_less(_unread, _ours.cq.get()->cqe); }

    void complete(const hw::cqe& entry) {
        on_both([&](player& one) { one.card.complete(one.cq.get(), entry); });
        ++_unread;
    }

    void complete_sends() {
        while (!_sends.empty() && cq_has_room() && !one_in(4)) {
            _sends.erase(_sends.begin(), _sends.begin() + below(_sends.size())); // unsignalled
            const outstanding done = _sends.front();
            _sends.pop_front();
            hw::cqe entry = send_cqe(_ours.qp.number(), _ours.sq().address(done.slot), done.opcode);
            entry.byte_count = hw::be32{word()};
            complete(entry);
        }
    }

    void complete_receives() {
        using enum hw::last_packet;
        constexpr std::array kinds{send_last,           send_last_immediate,  send_only,
                                   send_only_immediate, write_last_immediate, write_only_immediate};
        constexpr std::array errors{0x01, 0x03, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13,
                                    0x14, 0x15, 0x16, 0x20, 0x21, 0x22, 0x23, 0x24, 0x77};
        while (!_receives.empty() && cq_has_room() && !one_in(8)) {
            const auto done = _receives.begin() + (_ours.srq ? below(_receives.size()) : 0);
            hw::cqe entry = receive_cqe(_ours.qp.number(), _ours.rq().address(*done),
                                        kinds.at(below(kinds.size())));
            _receives.erase(done);
            for (hw::be32* field :
                 {&entry.remote_qpn, &entry.source, &entry.immediate, &entry.byte_count}) {
                *field = hw::be32{word()};
            }
            const auto error = static_cast<hw::syndrome>(errors.at(below(errors.size())));
            complete(one_in(5) ? failed(entry, error) : entry);
        }
    }

    // Returns how many there were.
    std::size_t poll(std::uint32_t count) {
        const auto read = [&](const player& one) {
            std::vector<ibv_wc> found(count);
            found.resize(ibv_poll_cq(one.cq.get(), static_cast<int>(count), found.data()));
            std::vector<std::string> described;
            std::ranges::transform(found, std::back_inserter(described), defined_part);
            return described;
        };
        const std::vector<std::string> stock = read(_stock);
        EXPECT_EQ(read(_ours), stock);
        _unread -= std::min(_unread, stock.size());
        return stock.size();
    }

    void arm() {
        const bool after_event = one_in(2);
        const int solicited_only = static_cast<int>(below(2));
        on_both([&](player& one) {
            if (after_event) {
                one.card.raise_completion_event(one.cq.get());
                ibv_cq* cq = nullptr;
                void* context = nullptr;
                must(ibv_get_cq_event(one.channel.get(), &cq, &context), "ibv_get_cq_event");
            }
            must(ibv_req_notify_cq(one.cq.get(), solicited_only), "ibv_req_notify_cq");
        });
    }

    void resize_cq() {
        const auto capacity = static_cast<int>(_unread + 1 + below(40));
        on_both([&](player& one) { must(ibv_resize_cq(one.cq.get(), capacity), "ibv_resize_cq"); });
    }

    void reset() {
        on_both([](player& one) {
            one.qp.move_to(IBV_QPS_RESET);
            one.qp.connect({});
        });
        _unread = 0;
        _sends.clear();
        _sends_posted = 0;
        if (!_ours.srq) {
            _receives.clear();
            _next_receive = 0;
        }
    }

    // On Tavor the one CQE stands for as many doorbells as it says.
    void flush_sends() {
        while (poll(8) != 0) {
        }
        if (_sends.size() > 1) {
            complete(failed(send_cqe(_ours.qp.number(), _ours.sq().address(_sends.front().slot)),
                            hw::syndrome::retries_exhausted, below(4)));
            while (poll(1 + below(8)) != 0 && !testing::Test::HasFailure()) {
                compare();
            }
        }
        reset();
    }

    std::mt19937_64 _random;
    const bytes _payload = pattern(page_bytes, 1);
    const setup _plan;
    player _ours;
    player _stock;

    // The card's view.
    std::deque<outstanding> _sends;
    std::uint32_t _sends_posted = 0;
    std::deque<std::uint32_t> _receives;
    std::uint32_t _next_receive = 0;
    std::size_t _unread = 0;
};

void referee(hw::chip chip) {
    const std::uint64_t walks = long_run() ? 3000 : 150;
    for (std::uint64_t number = 0; number < walks && !testing::Test::HasFailure(); ++number) {
        SCOPED_TRACE(fmt::format("UHCA_TEST_SEED={} makes this the first walk", seed() + number));
        walk{chip, seed() + number}.run(120);
    }
}

TEST(Referee, BothProvidersWriteTheSameBytesOnArbel) {
    referee(hw::chip::arbel);
}

TEST(Referee, BothProvidersWriteTheSameBytesOnTavor) {
    referee(hw::chip::tavor);
}

} // namespace
} // namespace uhca::test
