#include "subnet/event_log.h"

#include <gtest/gtest.h>

namespace uhca::subnet {
namespace {

std::string lines_after(event_log& log, std::uint64_t serial) {
    std::string lines;
    for (const event& each : log.after(serial)) {
        lines += each.node + " " + each.sentence + " x" + std::to_string(each.count) + "; ";
    }
    return lines;
}

TEST(event_log, folds_repeats_but_keeps_each_nodes_story) {
    event_log log;
    log.record("link", "a", "down");
    log.record("link", "b", "down");
    log.record("link", "a", "down", 2);
    EXPECT_EQ(lines_after(log, 0), "b down x1; a down x3; ");
    log.record("link", "b", "up");
    log.record("link", "b", "down");
    EXPECT_EQ(lines_after(log, 2), "a down x3; b up x1; b down x1; ");
}

TEST(event_log, forgets_the_oldest) {
    event_log log;
    for (std::size_t node = 0; node <= event_log::capacity; ++node) {
        log.record("link", std::to_string(node), std::string(5000, 'x'));
    }
    log.record("link", "0", std::string(5000, 'x'));
    const std::vector<event> kept = log.after(0);
    ASSERT_EQ(kept.size(), event_log::capacity);
    EXPECT_EQ(kept.front().node, "2");
    EXPECT_EQ(kept.back().count, 1U);
    EXPECT_EQ(kept.back().sentence.size(), event_log::longest_sentence);
}

} // namespace
} // namespace uhca::subnet
