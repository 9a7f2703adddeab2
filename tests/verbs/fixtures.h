// The two arrangements that the verbs tests share: `loopback`, with both QPs in one context, and
// `two_ends`, whose second QP may be in another process or on another chip.
#pragma once

#include "support/expect.h"
#include "support/peer.h"
#include "support/settings.h"
#include "verbs/stock.h"

#include <algorithm>
#include <array>
#include <bit>
#include <variant>

namespace uhca::test {

using std::chrono_literals::operator""ms;

inline constexpr std::uint32_t bad_key = 0xdeadbeef;
inline constexpr std::array all_types{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD};

// A host of the chip that this run's own host lacks.
[[nodiscard]] std::string host_of_other_chip();

[[nodiscard]] qp_options with_depth(std::uint32_t sends, std::uint32_t receives);

[[nodiscard]] std::uint64_t word_at(const region& memory, std::size_t offset);
void set_word(const region& memory, std::size_t offset, std::uint64_t value);

// `count` copies of a request, with ids from `first_id` up.
template <typename Request>
[[nodiscard]] std::vector<Request> numbered(std::size_t count, const Request& model,
                                            std::uint64_t first_id = 0) {
    std::vector<Request> list(count, model);
    for (Request& each : list) {
        each.id = first_id++;
    }
    return list;
}

void post_all(const queue_pair& qp, const std::vector<request>& list);
void post_all(const queue_pair& qp, const std::vector<receive_request>& list);

// The next `count` completions have this status and ids from `first_id` up.
[[nodiscard]] verdict complete_in_order(const completion_queue& cq, std::size_t count,
                                        ibv_wc_status status = IBV_WC_SUCCESS,
                                        std::uint64_t first_id = 0);

class loopback : public testing::Test {
protected:
    // Gives both ends new QPs and connects them.
    void link(const qp_options& options = {}, const link_options& path = {});
    // A request of the sender's, addressed to the receiver's QP and memory.
    [[nodiscard]] request to_receiver(ibv_wr_opcode opcode, std::size_t length = 8) const;
    // Passes one checked message from sender to receiver.
    [[nodiscard]] verdict link_works() const;

    device hca;
    owned<ibv_ah> own_port = hca.address_handle(hca.lid());
    endpoint sender{hca};
    endpoint receiver{hca};
};

enum class place : std::uint8_t { this_process, other_process, other_chip };

enum class memory_kind : std::uint8_t {
    whole_pages, // can be adopted
    ragged,      // begins and ends inside a page, so that only its middle can be
    small_heap,  // holds no whole page
};

struct setting {
    place where;
    memory_kind memory;
};

std::ostream& operator<<(std::ostream& stream, const setting& chosen);

// Every kind of memory is at least this long.
inline constexpr std::size_t memory_bytes = 4000;

// One end of a connection, with a context of its own.
struct side {
    explicit side(memory_kind kind);

    // The next completion has this status and id, and carries the QP's number.
    [[nodiscard]] verdict completes(ibv_wc_status status = IBV_WC_SUCCESS,
                                    std::uint64_t id = 0) const;
    // The QP is in this state, with no further completion or event to come.
    [[nodiscard]] verdict rests_in(ibv_qp_state state) const;

    // `extra`, which the test must have made.
    [[nodiscard]] const buffer& spare() const;

    device hca;
    pages mapping{3 * page_bytes};
    std::vector<std::byte> heap = std::vector<std::byte>(memory_bytes);
    region memory;
    std::optional<buffer> extra; // for tests that need more, or other rights
    completion_queue cq{hca};
    queue_pair qp{hca.pd(), cq.get(), cq.get()};
};

// A side to which the test hands closures, one at a time. Another process gets the closure's bytes,
// which works because it is a fork of this one: so capture by value, and never `this`.
class far_side {
public:
    explicit far_side(const setting& chosen);

    template <plain_data Step>
    auto operator()(Step step) {
        using result = std::invoke_result_t<Step, side&>;
        if constexpr (std::is_void_v<result>) {
            (*this)([step](side& end) { return step(end), std::monostate{}; });
        } else {
            if (_local) {
                return step(*_local);
            }
            process().send<runner>([](const channel& parent, side& end) {
                using bytes = std::array<std::byte, sizeof(Step)>;
                parent.send(std::bit_cast<Step>(parent.receive<bytes>())(end));
            });
            process().send(step);
            return process().receive<result>();
        }
    }

    // Throws if the side is in this process.
    [[nodiscard]] peer& process();
    // Lets a process that still runs release everything in good order.
    void finish();

private:
    using runner = void (*)(const channel&, side&);

    std::unique_ptr<side> _local;
    std::unique_ptr<peer> _process;
};

class two_ends : public testing::TestWithParam<setting> {
protected:
    void TearDown() override { there.finish(); }

    // Gives both ends new QPs, in RESET.
    void create(const qp_options& options);
    void connect_there(const link_options& path = {}, ibv_qp_state last = IBV_QPS_RTS);
    void link(const link_options& ours, const link_options& theirs);
    void link(const link_options& path = {}) { link(path, path); }
    [[nodiscard]] qp_address their_address();
    // A request for the first `length` bytes of both ends' memory.
    [[nodiscard]] request to_them(ibv_wr_opcode opcode, std::size_t length = 8,
                                  std::uint64_t id = 0) const;
    // Posts a receive for the start of their memory.
    void receive_there(std::size_t length = memory_bytes, std::uint64_t id = 0);

    // First, since a fork would take back the pages that `here` has had adopted.
    far_side there{GetParam()};
    side here{GetParam().memory};
    remote_memory target = there([](side& end) { return end.memory.remote(); });
};

[[nodiscard]] std::vector<setting> every_setting();
// One with each place, and with each kind of memory.
[[nodiscard]] std::vector<setting> some_settings();

} // namespace uhca::test

#define SKIP_UNLESS_LONG_RUN()                                                                     \
    if (!uhca::test::long_run())                                                                   \
    GTEST_SKIP() << "only with UHCA_TEST_LONG=1"

#define INSTANTIATE_FOR(suite, settings)                                                           \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(settings),                                 \
                             testing::PrintToStringParamName())
