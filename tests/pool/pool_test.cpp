// The EAL starts once in a process, so each test runs in a child of its own.
#include "os/pages.h"
#include "support/expect.h"
#include "support/peer.h"
#include "support/status.h"
#include "uhca/pool.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <rte_eal.h>
#include <rte_lcore.h>
#include <rte_mempool.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t mib = 1U << 20;
constexpr uhca_pool_attr usual{.buffer_size = 4096, .buffer_count = 100, .access = remote_access};

struct pool_destroyer {
    void operator()(uhca_pool* pool) const {
        EXPECT_EQ(uhca_pool_destroy(pool), 0) << uhca_pool_error();
    }
};
using owned_pool = std::unique_ptr<uhca_pool, pool_destroyer>;

owned_pool make_pool(const device& hca, const uhca_pool_attr& attr = usual) {
    owned_pool pool{uhca_pool_create(hca.pd(), &attr)};
    if (!pool) {
        throw std::runtime_error(uhca_pool_error());
    }
    return pool;
}

verdict refused(ibv_pd* pd, const uhca_pool_attr& attr, int error, std::string_view cause) {
    const owned_pool pool{uhca_pool_create(pd, &attr)};
    const int actual = errno;
    const std::string_view said = uhca_pool_error();
    return verdict{!pool && actual == error && said.find(cause) != std::string_view::npos}
           << "errno " << actual << ": " << said;
}

std::vector<std::byte*> take_all(uhca_pool* pool) {
    std::vector<std::byte*> taken;
    while (void* buffer = uhca_pool_get(pool)) {
        taken.push_back(static_cast<std::byte*>(buffer));
    }
    std::ranges::sort(taken);
    return taken;
}

void expect_shared(const uhca_pool& pool) {
    const region_status seen = status_of_region(getpid(), pool.mr->lkey);
    EXPECT_EQ(seen.way, "shared") << seen.why;
    EXPECT_EQ(seen.mapped_bytes, pool.mr->length);
}

std::uint64_t number_after(const char* file, const std::string& label) {
    std::ifstream text{file};
    std::string word;
    while (text >> word && word != label) {
    }
    std::uint64_t number = 0;
    text >> number;
    return number;
}

std::uint64_t hugepage_bytes() {
    return number_after("/proc/meminfo", "Hugepagesize:") * 1024;
}

std::uint64_t free_huge_bytes() {
    return number_after("/proc/meminfo", "HugePages_Free:") * hugepage_bytes();
}

std::ptrdiff_t entries_in(const fs::path& folder) {
    return std::distance(fs::directory_iterator{folder}, fs::directory_iterator{});
}

// Runs `body` in a new process whose DPDK runtime folder is the one returned by runtime_folder().
class pool : public testing::Test {
public:
    pool() {
        if (mkdtemp(_folder.data()) == nullptr) {
            os::fail(errno, "mkdtemp");
        }
    }
    ~pool() override { fs::remove_all(_folder); }

protected:
    [[nodiscard]] fs::path runtime_folder() const { return _folder; }

    void in_program(const std::function<void(const device&)>& body) const {
        peer{[&](const channel&) {
            setenv("RUNTIME_DIRECTORY", _folder.c_str(), 1);
            body(device{});
        }}.join(4 * patience);
    }

private:
    std::string _folder = fs::temp_directory_path() / "uhca-pool-XXXXXX";
};

TEST_F(pool, gives_each_buffer_once_aligned_and_inside_the_region) {
    in_program([](const device& hca) {
        for (const std::uint32_t size : {1U, 63U, 64U, 4096U, 4097U, 3 * mib}) {
            for (const std::uint32_t count : {1U, 2U, 31U, 32U}) {
                const owned_pool made =
                    make_pool(hca, {.buffer_size = size, .buffer_count = count});
                const std::vector<std::byte*> taken = take_all(made.get());
                ASSERT_EQ(taken.size(), count);
                const auto* start = static_cast<std::byte*>(made->mr->addr);
                const std::byte* next_free = start;
                for (std::byte* buffer : taken) {
                    EXPECT_GE(buffer, next_free);
                    EXPECT_EQ(os::address_of(buffer) % RTE_CACHE_LINE_SIZE, 0U);
                    next_free = buffer + size;
                    std::fill_n(buffer, size, std::byte{0xff});
                    uhca_pool_put(made.get(), buffer);
                }
                EXPECT_LE(next_free, start + made->mr->length);
                EXPECT_EQ(take_all(made.get()), taken);
            }
        }
    });
}

TEST_F(pool, is_a_mempool_with_a_cache_for_the_starting_thread) {
    in_program([](const device& hca) {
        const owned_pool made =
            make_pool(hca, {.buffer_size = 256, .buffer_count = 300, .cache_size = 200});
        EXPECT_NE(rte_mempool_default_cache(made->mempool, rte_lcore_id()), nullptr);
        std::array<void*, 16> some{};
        ASSERT_EQ(rte_mempool_get_bulk(made->mempool, some.data(), some.size()), 0);
        EXPECT_EQ(rte_mempool_in_use_count(made->mempool), some.size());
        EXPECT_EQ(rte_mempool_from_obj(some[0]), made->mempool);
        rte_mempool_put_bulk(made->mempool, some.data(), some.size());
        EXPECT_TRUE(rte_mempool_full(made->mempool));
    });
}

TEST_F(pool, is_shared_when_threads_create_pools_at_once) {
    in_program([](const device& hca) {
        std::array<std::future<owned_pool>, 4> pools;
        for (auto& coming : pools) {
            coming = std::async(std::launch::async, [&hca] { return make_pool(hca); });
        }
        for (auto& coming : pools) {
            const owned_pool made = coming.get();
            expect_shared(*made);
            EXPECT_EQ(take_all(made.get()).size(), usual.buffer_count);
        }
    });
}

TEST_F(pool, is_read_and_written_by_a_process_that_can_only_map) {
    in_program([](const device&) {
        setenv("UHCA_WAYS", "map", 1);
        const auto run = [](const channel& other, bool asks) {
            const device hca;
            const owned_pool made = make_pool(hca);
            const completion_queue cq{hca};
            const queue_pair qp{hca.pd(), cq.get(), cq.get()};
            const std::vector<std::byte*> taken = take_all(made.get());
            const std::span bytes{taken.back(), usual.buffer_size};
            const auto piece = [&](const std::byte* buffer) {
                return ibv_sge{os::address_of(buffer), usual.buffer_size, made->mr->lkey};
            };
            fill(bytes, asks ? 1 : 2);
            qp.connect(other.exchange(qp.address()));
            const auto theirs =
                other.exchange(remote_memory{os::address_of(bytes.data()), made->mr->rkey});
            if (asks) {
                qp.post({IBV_WR_RDMA_READ, {piece(taken.front())}, theirs});
                EXPECT_TRUE(completes(cq));
                EXPECT_TRUE(holds_pattern({taken.front(), bytes.size()}, 2));
                qp.post({IBV_WR_RDMA_WRITE, {piece(taken.back())}, theirs});
                EXPECT_TRUE(completes(cq));
            }
            other.meet();
            EXPECT_TRUE(holds_pattern(bytes, 1));
        };
        const std::array ends = channel_pair();
        peer asker{[&](const channel&) { run(ends[0], true); }};
        peer target{[&](const channel&) { run(ends[1], false); }};
        asker.join(2 * patience);
        target.join();
    });
}

TEST_F(pool, may_be_larger_than_the_heap_of_the_eal) {
    in_program([](const device& hca) {
        const owned_pool made = make_pool(hca, {.buffer_size = mib, .buffer_count = 300});
        EXPECT_EQ(take_all(made.get()).size(), 300U);
        expect_shared(*made);
    });
}

TEST_F(pool, leaves_the_thread_and_the_file_system_as_they_were) {
    in_program([this](const device& hca) {
        cpu_set_t before;
        cpu_set_t after;
        ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
        const owned_pool made = make_pool(hca);
        ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
        EXPECT_TRUE(CPU_EQUAL(&before, &after));
        EXPECT_EQ(number_after("/proc/thread-self/status", "SigBlk:"), 0U);
        ASSERT_TRUE(
            std::string_view{rte_eal_get_runtime_dir()}.starts_with(runtime_folder().native()));
        EXPECT_TRUE(fs::is_empty(runtime_folder()));
    });
}

TEST_F(pool, joins_an_eal_that_the_program_started) {
    in_program([](const device& hca) {
        std::array<std::string, 6> words{"program",  "--no-huge",      "-m16",
                                         "--no-pci", "--no-telemetry", "--log-level=critical"};
        std::array<char*, words.size() + 1> argv{};
        std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
        ASSERT_GE(rte_eal_init(words.size(), argv.data()), 0);

        owned_pool made = make_pool(hca, {.buffer_size = mib, .buffer_count = 80});
        expect_shared(*made);
        EXPECT_EQ(rte_mempool_lookup(made->mempool->name), made->mempool);
        EXPECT_FALSE(fs::is_empty(rte_eal_get_runtime_dir()));
        EXPECT_TRUE(refused(hca.pd(), {.buffer_size = 1, .buffer_count = 1U << 20}, ENOMEM,
                            "no room for a ring"));
        made.reset();
        EXPECT_EQ(rte_eal_cleanup(), 0);
    });
}

// Which half this checks depends on the machine; docs/pools.md says how to run the other.
TEST_F(pool, takes_hugepages_exactly_when_enough_are_free) {
    in_program([](const device& hca) {
        const std::uint64_t free = free_huge_bytes();
        uhca_pool_attr attr = usual;
        EXPECT_EQ(make_pool(hca, attr)->page_size, free > 0 ? hugepage_bytes() : page_bytes);
        attr.pages = UHCA_POOL_PAGES_SMALL;
        EXPECT_EQ(make_pool(hca, attr)->page_size, page_bytes);
        attr.pages = UHCA_POOL_PAGES_HUGE;
        if (free > 0) {
            const owned_pool made = make_pool(hca, attr);
            EXPECT_EQ(free_huge_bytes(), free - made->mr->length);
            expect_shared(*made);
        }

        attr.buffer_size = mib;
        attr.buffer_count = static_cast<std::uint32_t>(free / mib) + 1;
        EXPECT_TRUE(refused(hca.pd(), attr, ENOMEM, "vm.nr_hugepages"));
        attr.pages = UHCA_POOL_PAGES_BEST;
        EXPECT_EQ(make_pool(hca, attr)->page_size, page_bytes);
        EXPECT_TRUE(wait_until([free] { return free_huge_bytes() == free; }));
    });
}

TEST_F(pool, names_what_is_wrong_and_keeps_nothing) {
    in_program([](const device& hca) {
        make_pool(hca).reset();
        const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
        const std::vector<std::tuple<uhca_pool_attr, int, const char*>> cases{
            {{.comp_mask = 1, .buffer_size = 1, .buffer_count = 1}, EINVAL, "comp_mask"},
            {{.buffer_count = 1}, EINVAL, "buffer_size"},
            {{.buffer_size = ~0U, .buffer_count = 1}, EINVAL, "buffer_size"},
            {{.buffer_size = 1}, EINVAL, "buffer_count"},
            {{.buffer_size = 1, .buffer_count = ~0U}, EINVAL, "buffer_count"},
            {{.buffer_size = 1, .buffer_count = 30, .cache_size = 21}, EINVAL, "cache_size"},
            {{.buffer_size = 1, .buffer_count = 9999, .cache_size = 513}, EINVAL, "cache_size"},
            {{.buffer_size = 1, .buffer_count = 1, .pages = 3}, EINVAL, "pages"},
            {{.buffer_size = 1U << 31, .buffer_count = 1U << 30}, ENOMEM, "more memory"},
            {{.buffer_size = 1, .buffer_count = 1, .access = 1U << 15}, EINVAL, "register"},
        };
        for (const auto& [attr, error, cause] : cases) {
            EXPECT_TRUE(refused(hca.pd(), attr, error, cause)) << cause;
        }
        EXPECT_TRUE(refused(nullptr, usual, EINVAL, "protection domain"));
        EXPECT_EQ(uhca_pool_create(hca.pd(), nullptr), nullptr);
        EXPECT_EQ(uhca_pool_destroy(nullptr), EINVAL);
        make_pool(hca).reset();

        EXPECT_EQ(entries_in("/proc/self/fd"), descriptors);
        int mempools = 0;
        rte_mempool_walk([](rte_mempool*, void* count) { ++*static_cast<int*>(count); }, &mempools);
        EXPECT_EQ(mempools, 0);
    });
}

TEST_F(pool, survives_a_destruction_that_the_device_refuses) {
    in_program([](const device& hca) {
        const owned_pool made =
            make_pool(hca, {.buffer_size = 64, .buffer_count = 8, .access = IBV_ACCESS_MW_BIND});
        const endpoint end{hca};
        end.qp.connect(end.qp.address());
        const owned<ibv_mw> window = own(ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_1));
        ibv_mw_bind bind{
            .send_flags = IBV_SEND_SIGNALED,
            .bind_info = {made->mr, os::address_of(made->mr->addr), 64, IBV_ACCESS_REMOTE_READ}};
        must(ibv_bind_mw(end.qp.get(), window.get(), &bind), "ibv_bind_mw");
        ASSERT_TRUE(completes(end.cq));

        ASSERT_NE(uhca_pool_destroy(made.get()), 0);
        EXPECT_EQ(take_all(made.get()).size(), 8U);
    });
}

TEST_F(pool, refuses_a_forked_child) {
    in_program([](const device& hca) {
        const owned_pool made = make_pool(hca);
        peer{[&](const channel&) {
            EXPECT_TRUE(refused(hca.pd(), usual, EPERM, "forked child"));
            EXPECT_EQ(uhca_pool_destroy(made.get()), EPERM);
        }}.join();
        EXPECT_EQ(take_all(made.get()).size(), usual.buffer_count);
    });
}

} // namespace
} // namespace uhca::test
