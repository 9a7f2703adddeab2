// Properties of the small pieces that the memory code rests on.

#include "driver/kernel/numbers.h"
#include "memory/ordered_copy.h"
#include "memory/range_index.h"

#include <gtest/gtest.h>
#include <numeric>
#include <rapidcheck.h>

namespace uhca::test {
namespace {

os::range any_range() {
    const std::uint64_t begin = *rc::gen::inRange<std::uint64_t>(0, 5000);
    return {begin,
            begin + 1 + (*rc::gen::arbitrary<std::uint64_t>() >> *rc::gen::element(1, 50, 56, 62))};
}

TEST(range_index, finds_what_a_search_of_everything_finds) {
    EXPECT_TRUE(rc::check([] {
        memory::range_index<int> index;
        std::map<int, os::range> all;
        for (int id = 0; id < 40; ++id) {
            index.insert(all[id] = any_range(), id);
            if (const auto victim = all.find(*rc::gen::inRange(0, 80)); victim != all.end()) {
                index.erase(victim->second, victim->first);
                all.erase(victim);
            }
        }
        const os::range wanted = any_range();
        std::vector<int> expected;
        for (const auto& [id, at] : all) {
            if (at.begin < wanted.end && wanted.begin < at.end) {
                expected.push_back(id);
            }
        }
        std::vector<int> found = index.overlapping(wanted);
        std::ranges::sort(found);
        RC_ASSERT(found == expected);
    }));
}

TEST(ordered_copy, equals_memmove_at_each_alignment_length_and_overlap) {
    std::array<unsigned char, 400> start{};
    std::iota(start.begin(), start.end(), 0);
    for (std::size_t length = 1; length <= 150; ++length) {
        for (std::size_t to = 100; to < 116; ++to) {
            for (const std::size_t from : {0, 93, 101, 120, 249}) {
                auto expected = start;
                auto actual = start;
                std::memmove(&expected[to], &expected[from], length);
                memory::ordered_copy(reinterpret_cast<std::byte*>(&actual[to]),
                                     reinterpret_cast<std::byte*>(&actual[from]), length);
                ASSERT_EQ(actual, expected) << length << " bytes from " << from << " to " << to;
            }
        }
    }
}

TEST(number_pool, gives_each_index_once_and_then_refuses) {
    constexpr hw::table_size table{256, 16};
    driver::number_pool pool{table, 16, 7};
    std::set<std::uint32_t> indices;
    while (!pool.is_exhausted()) {
        ASSERT_TRUE(indices.insert(table.index_of(pool.take())).second);
    }
    EXPECT_EQ(indices.size(), 240U);
    EXPECT_EQ(*indices.begin(), 16U);
    EXPECT_THROW(std::ignore = pool.take(), std::system_error);
}

TEST(number_pool, changes_the_upper_bits_at_each_reuse_and_avoids_the_special_values) {
    driver::number_pool pool{hw::qp_table, 24, 0};
    std::uint32_t previous = 0;
    for (int use = 0; use < 1000; ++use) {
        const std::uint32_t qpn = pool.take();
        ASSERT_NE(qpn, previous);
        ASSERT_TRUE(qpn >> 16 != 0 && qpn >> 16 < 0xff) << qpn;
        pool.give_back(previous = qpn);
    }
}

} // namespace
} // namespace uhca::test
