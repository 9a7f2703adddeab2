// The members' table of incidents, under floods and deaths.

#include "hca/incidents.h"
#include "support/peer.h"

#include <gtest/gtest.h>

namespace uhca::test {
namespace {

using hca::fate;
using memory::process_id;

class counting_line final : public hca::daemon_line {
public:
    void notify(hca::notice /*object*/) noexcept override { ++notices; }
    [[nodiscard]] bool is_connected() const noexcept override { return true; }
    [[nodiscard]] memory::opened_backing open_backing(memory::backing_handle /*backing*/) override {
        return {};
    }
    [[nodiscard]] os::unique_fd open_memory(process_id /*process*/) override { return {}; }

    std::atomic<int> notices = 0;
};

class incidents : public testing::Test {
protected:
    // Its facts follow from its QPN, so that a torn record shows.
    void drop_from(std::uint32_t qpn) {
        hca::say_why(engine, fate::dropped, {hca::party_at(ib::lid{1}, qpn)}, "{} and {}", qpn,
                     ~qpn);
    }

    [[nodiscard]] std::uint64_t take() const {
        std::uint64_t total = table.lost.atomic().exchange(0);
        for (const hca::incident_run& run : hca::take_incidents(table)) {
            EXPECT_EQ(run.first.values[0], run.first.requester.qpn);
            EXPECT_EQ(run.first.values[1], ~run.first.requester.qpn);
            EXPECT_STREQ(run.first.cause.data(), "{} and {}");
            total += run.count;
        }
        return total;
    }

    static constexpr process_id member{7};
    counting_line line;
    hca::fabric_memory fabric{hca::fabric_memory::create()};
    hca::device engine{fabric, member, line};
    hca::incident_table& table = engine.state.incidents;
};

TEST_F(incidents, a_flood_takes_one_entry_and_one_notice) {
    for (int each = 0; each < 100'000; ++each) {
        drop_from(5);
    }
    const std::vector runs = hca::take_incidents(table);
    ASSERT_EQ(runs.size(), 1);
    EXPECT_EQ(runs[0].count, 100'000);
    EXPECT_EQ(line.notices, 1);
}

TEST_F(incidents, each_is_taken_whole_or_counted_as_lost_while_threads_race) {
    constexpr std::uint32_t each_thread = 50'000;
    std::atomic<int> running = 3;
    std::vector<std::jthread> writers;
    for (const std::uint32_t variety : {1, 20, 5000}) {
        writers.emplace_back([&, variety] {
            for (std::uint32_t each = 0; each < each_thread; ++each) {
                drop_from(each % variety);
            }
            --running;
        });
    }
    std::uint64_t total = 0;
    while (running != 0) {
        total += take();
    }
    EXPECT_EQ(total + take(), 3 * each_thread);
}

TEST_F(incidents, a_writer_that_is_killed_anywhere_leaves_nothing_behind) {
    for (int round = 0; round < 100; ++round) {
        peer writer{[&](const channel& /*parent*/) {
            for (std::uint32_t qpn = 0;; ++qpn) {
                drop_from(qpn);
                for (auto& ticket : std::span{table.tickets}.subspan(qpn * 64 % 1024, 64)) {
                    ticket.set({});
                }
            }
        }};
        ASSERT_TRUE(wait_until([&] { return table.watched.atomic().exchange(false); }));
        writer.kill();
        std::ignore = take();
        hca::release_incidents(table, member);
        ASSERT_TRUE(std::ranges::all_of(table.tickets, [](const auto& ticket) {
            return ticket.get() == hca::incident_ticket{};
        }));
    }
}

} // namespace
} // namespace uhca::test
