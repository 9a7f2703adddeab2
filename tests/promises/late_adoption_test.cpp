// Busy regions are adopted under sleeping threads and under registration caches, and the promises
// hold meanwhile.
#include "os/names.h"
#include "rig.h"

#include <csignal>
#include <dlfcn.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/time.h>

namespace uhca::test {
namespace {

constexpr std::size_t size = station::memory_bytes;

// The peer reads the region for a few times the price of adoption, and the owner polls.
void strain(const rig& link, const region& memory) {
    const remote_memory remote = memory.remote();
    const std::size_t bytes = std::min(size, memory.bytes().size());
    for (int batch = 0; batch < 3; ++batch) {
        link.far([=](station& self) {
            for (int read = 0; read < 64; ++read) {
                ASSERT_EQ(self.perform(IBV_WR_RDMA_READ, bytes, remote), IBV_WC_SUCCESS);
            }
        });
        EXPECT_FALSE(link.near.end.cq.poll());
    }
}

verdict becomes_adopted(const rig& link, const region& memory) {
    static_cast<void>(wait_until([&] {
        strain(link, memory);
        return static_cast<bool>(reached_by(memory, way::adopted));
    }));
    return reached_by(memory, way::adopted);
}

verdict stays_private(const rig& link, const region& memory) {
    strain(link, memory);
    return reached_by(memory, way::process_vm);
}

// A thread that makes one call, which returns when its pipe has something to read.
class sleeper {
public:
    explicit sleeper(const std::function<long(int pipe)>& call)
        : _thread([this, call] { _result = call(_pipe.read.get()); }) {}
    sleeper(const sleeper&) = delete;
    sleeper& operator=(const sleeper&) = delete;
    ~sleeper() { wake(); }

    long wake() {
        if (_thread.joinable()) {
            os::checked(write(_pipe.write.get(), "x", 1), "write");
            _thread.join();
        }
        return _result;
    }

private:
    os::pipe_ends _pipe = os::make_pipe();
    long _result = 0;
    std::thread _thread;
};

long in_poll(int pipe) {
    pollfd watched{pipe, POLLIN};
    return poll(&watched, 1, -1);
}

long in_epoll(int pipe) {
    const os::unique_fd set{epoll_create1(0)};
    epoll_event event{EPOLLIN};
    must(epoll_ctl(set.get(), EPOLL_CTL_ADD, pipe, &event), "epoll_ctl");
    return epoll_wait(set.get(), &event, 1, -1);
}

long in_read(int pipe) {
    char byte = 0;
    return read(pipe, &byte, 1);
}

PROMISE(ways_late_adoption, takes_a_busy_region_and_interrupts_no_sleeping_thread) {
    const rig link;
    std::array sleepers{sleeper{in_poll}, sleeper{in_epoll}, sleeper{in_read}};
    const region busy{link.pd(), private_memory(size)};
    const region idle{link.pd(), private_memory(size)};
    fill(busy.bytes(), 5);
    ASSERT_TRUE(becomes_adopted(link, busy));
    EXPECT_TRUE(holds_pattern(busy.bytes(), 5));
    EXPECT_TRUE(link.works(busy));
    EXPECT_TRUE(reached_by(idle, way::process_vm));
    for (sleeper& each : sleepers) {
        EXPECT_EQ(each.wake(), 1);
    }
    expect_separate_copies(busy.bytes(), fork);
}

PROMISE(ways_late_adoption, waits_while_a_thread_sleeps_past_the_wrappers) {
    const rig link;
    sleeper unseen{[](int pipe) {
        char byte = 0;
        return syscall(SYS_read, pipe, &byte, 1);
    }};
    const region memory{link.pd(), private_memory(size)};
    EXPECT_TRUE(stays_private(link, memory));
    unseen.wake();
    EXPECT_TRUE(becomes_adopted(link, memory));
}

PROMISE(ways_late_adoption, waits_while_a_call_may_store_to_the_region) {
    const rig link;
    const byte_span bytes = private_memory(size);
    sleeper reader{[bytes](int pipe) { return read(pipe, &bytes[size / 2], 1); }};
    const region memory{link.pd(), bytes};
    EXPECT_TRUE(stays_private(link, memory));
    EXPECT_EQ(reader.wake(), 1);
    EXPECT_TRUE(becomes_adopted(link, memory));
    EXPECT_EQ(bytes[size / 2], std::byte{'x'});
}

PROMISE(ways_late_adoption, leaves_another_threads_stack_alone) {
    const rig link;
    std::atomic<std::byte*> on_stack = nullptr;
    const sleeper owner{[&on_stack](int pipe) {
        std::array<std::byte, size> bytes{};
        on_stack = bytes.data();
        return in_poll(pipe);
    }};
    ASSERT_TRUE(wait_until([&] { return on_stack != nullptr; }));
    EXPECT_TRUE(stays_private(link, region{link.pd(), {on_stack.load(), size}}));
}

// Each store adds one to some page, so the pages must add up to the number of stores.
struct tally {
    enum storer : std::uint8_t { thread, handler, system_call };

    [[nodiscard]] std::atomic_ref<std::uint64_t> word(storer by, std::size_t page) const {
        return live<std::uint64_t>(bytes,
                                   (page * page_bytes % size) + (by * sizeof(std::uint64_t)));
    }
    void store(storer by) { ++word(by, made.at(by)++); }
    void store_by_kernel(const os::pipe_ends& pipe) {
        const std::size_t page = made[system_call]++;
        const std::uint64_t next = word(system_call, page) + 1;
        os::checked(write(pipe.write.get(), &next, sizeof(next)), "write");
        std::byte* place = &bytes[(page * page_bytes % size) + (system_call * sizeof(next))];
        os::checked(syscall(SYS_read, pipe.read.get(), place, sizeof(next)), "read");
    }
    [[nodiscard]] std::uint64_t found(storer by) const {
        std::uint64_t sum = 0;
        for (std::size_t page = 0; page < size / page_bytes; ++page) {
            sum += word(by, page);
        }
        return sum;
    }

    byte_span bytes;
    std::array<std::atomic<std::uint64_t>, 3> made{};
} stores;

void store_in_handler(int /*signal*/) {
    stores.store(tally::handler);
}

PROMISE(promise1_late_adoption, loses_no_store_of_a_thread_a_handler_or_a_system_call) {
    const rig link;
    stores.bytes = private_memory(size);
    struct sigaction action{};
    action.sa_handler = store_in_handler;
    action.sa_flags = SA_RESTART;
    must(sigaction(SIGALRM, &action, nullptr), "sigaction");
    {
        const sleeper takes_the_signals{in_read};
        sigset_t alarm{};
        sigaddset(&alarm, SIGALRM);
        pthread_sigmask(SIG_BLOCK, &alarm, nullptr);
        const std::jthread restless{[](const std::stop_token& stop) {
            const os::pipe_ends pipe = os::make_pipe();
            while (!stop.stop_requested()) {
                stores.store(tally::thread);
                stores.store_by_kernel(pipe);
                std::this_thread::sleep_for(std::chrono::microseconds{50});
            }
        }};
        const itimerval often{{0, 200}, {0, 200}};
        must(setitimer(ITIMER_REAL, &often, nullptr), "setitimer");
        for (int round = 0; round < rounds(10); ++round) {
            ASSERT_TRUE(becomes_adopted(link, region{link.pd(), stores.bytes}));
        }
    }
    for (const tally::storer by : {tally::thread, tally::handler, tally::system_call}) {
        EXPECT_GT(stores.made.at(by), 0U);
        EXPECT_EQ(stores.found(by), stores.made.at(by)) << "storer " << int{by};
    }
    must(sigaction(SIGALRM, nullptr, &action), "sigaction");
    EXPECT_EQ(action.sa_handler, store_in_handler);
    EXPECT_EQ(action.sa_flags & (SA_RESTART | SA_SIGINFO), SA_RESTART);
}

PROMISE(promise4_late_adoption, a_poll_does_not_wait_for_a_peer_stopped_in_a_copy) {
    auto* const reads = &shared_value<int>();
    auto* const is_over = &shared_value<bool>();
    rig link;
    const sleeper other{in_poll};
    const region memory{link.pd(), private_memory(size)};
    const remote_memory remote = memory.remote();
    const auto reading = link.far.start([=](station& self) {
        while (!*is_over && self.perform(IBV_WR_RDMA_READ, size, remote) == IBV_WC_SUCCESS) {
            ++*reads;
        }
        return is_over->load();
    });
    // The peer spends nearly all its time in the copy.
    for (int enough = 100; enough <= 400; enough *= 2) {
        ASSERT_TRUE(wait_until([&] { return *reads >= enough; }));
        link.far.stop();
        EXPECT_FALSE(link.near.end.cq.poll());
        link.far.resume();
    }
    *is_over = true;
    EXPECT_TRUE(reading());
    EXPECT_TRUE(becomes_adopted(link, memory));
}

#ifdef __x86_64__
PROMISE(ways_late_adoption, a_registration_cache_finds_libcs_calls_and_not_the_wrappers) {
    for (const char* name : {"mmap", "munmap", "mremap", "madvise", "shmdt"}) {
        EXPECT_EQ(dlsym(RTLD_DEFAULT, name), glibc_symbol(name)) << name;
        Dl_info next{};
        dladdr(dlsym(RTLD_NEXT, name), &next);
        EXPECT_TRUE(std::string_view{next.dli_fname}.ends_with(names::preload_library)) << name;
    }
}

PROMISE(ways_late_adoption, works_where_libc_is_patched) {
    const rig link;
    patch_madvise(dlsym(RTLD_DEFAULT, "madvise"));
    const target memory{link.hca(), way::process_vm, private_memory(size)};
    fill(memory.bytes(), 1);
    ASSERT_TRUE(becomes_adopted(link, memory));
    must(madvise(memory.bytes().data(), size, MADV_DONTNEED), "madvise");
    EXPECT_TRUE(all_zero(memory.bytes()));
}

PROMISE(ways_late_adoption, stops_where_the_wrappers_are_patched) {
    const rig link;
    const sleeper other{in_poll};
    patch_madvise(dlsym(RTLD_NEXT, "madvise"));
    EXPECT_TRUE(stays_private(link, region{link.pd(), private_memory(size)}));
}
#endif

} // namespace
} // namespace uhca::test
