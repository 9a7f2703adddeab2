// Promise 1: registering and deregistering change nothing that a program can see, no store is lost,
// and every kind of memory works. Its last two sentences are in memory_calls_test.cpp.
#include "rig.h"

#include <csignal>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr std::size_t area_bytes = 8 * page_bytes;
using area = std::array<std::byte, area_bytes>;

void interrupt_often(void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    must(sigaction(SIGALRM, &action, nullptr), "sigaction");
    const itimerval often{{0, 200}, {0, 200}};
    must(setitimer(ITIMER_REAL, &often, nullptr), "setitimer");
}

// "Registering and deregistering change nothing that a program can see through libc."

PROMISE(promise1_nothing_visible_changes, descriptors_threads_and_signals) {
    const device hca;
    const auto visible = [] {
        sigset_t blocked{};
        sigprocmask(SIG_BLOCK, nullptr, &blocked);
        std::vector<std::size_t> state{entries_in("/proc/self/fd"), entries_in("/proc/self/task")};
        for (int number = 1; number < SIGSYS; ++number) {
            struct sigaction action{};
            sigaction(number, nullptr, &action);
            state.push_back(reinterpret_cast<std::size_t>(action.sa_handler));
            state.push_back(sigismember(&blocked, number));
        }
        return state;
    };
    sigset_t one{};
    sigaddset(&one, SIGUSR1);
    sigprocmask(SIG_BLOCK, &one, nullptr);
    // What the library needs once, it has by now.
    target{hca, way::adopted}.deregister();

    const auto before = visible();
    std::deque<buffer> held;
    for (int i = 0; i < 50; ++i) {
        held.emplace_back(hca.pd(), area_bytes);
    }
    EXPECT_TRUE(reached_by(held.back(), way::adopted));
    EXPECT_EQ(visible(), before);
    held.clear();
    EXPECT_EQ(visible(), before);
}

PROMISE(promise1_nothing_visible_changes, errno_after_memory_calls) {
    const device hca;
    const auto check = [&](const char* name, int expected_error, auto call) {
        const target memory{hca, way::adopted};
        errno = EDOM;
        const bool failed = call(memory.bytes().data());
        const int error = errno;
        EXPECT_EQ(failed, expected_error != EDOM) << name;
        EXPECT_EQ(error, expected_error) << name;
    };
    constexpr std::size_t size = page_bytes;
    check("madvise", EDOM, [](auto* at) { return madvise(at, size, MADV_DONTNEED) != 0; });
    check("mprotect", EDOM, [](auto* at) { return mprotect(at, size, PROT_READ) != 0; });
    check("munmap", EDOM, [](auto* at) { return munmap(at, size) != 0; });
    check("mremap", EDOM,
          [](auto* at) { return mremap(at, size, 2 * size, MREMAP_MAYMOVE) == MAP_FAILED; });
    check("mmap", EDOM, [](auto* at) {
        return mmap(at, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != at;
    });
    check("bad madvise", EINVAL, [](auto* at) { return madvise(at, size, -1) != 0; });
    check("bad mprotect", EINVAL, [](auto* at) { return mprotect(at + 1, size, PROT_READ) != 0; });
    check("bad mremap", ENOMEM,
          [](auto* at) { return mremap(at, size, 2 * size, 0) == MAP_FAILED; });
}

PROMISE_BY(region_ways, promise1_nothing_visible_changes, after_a_memory_call_that_fails) {
    const rig link;
    const target memory{link.hca(), by};
    std::byte* start = memory.bytes().data();
    EXPECT_EQ(munmap(start + 1, page_bytes), -1);
    EXPECT_EQ(mmap(start, page_bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0), MAP_FAILED);
    EXPECT_EQ(mremap(start, page_bytes, 2 * page_bytes, 0), MAP_FAILED);
    EXPECT_TRUE(link.works(memory));
}

// Profilers and collectors map and protect memory in their handlers.
PROMISE(promise1_nothing_visible_changes, memory_calls_in_a_signal_handler) {
    const device hca;
    const target memory{hca, way::adopted};
    static const byte_span unregistered = private_memory(page_bytes);
    static std::atomic<int> handled = 0;
    interrupt_often(
        [](int) { handled += mprotect(unregistered.data(), page_bytes, PROT_READ) + 1; });
    while (handled < rounds(2000)) {
        munmap(private_memory(page_bytes).data(), page_bytes);
    }
    EXPECT_TRUE(reached_by(memory, way::adopted));
}

// Closing any descriptor of a file drops the process's record locks on it.
PROMISE(promise1_nothing_visible_changes, locks_on_a_shared_file) {
    const rig link;
    const scratch_file file{area_bytes};
    const struct flock everything{.l_type = F_WRLCK};
    must(fcntl(file.fd(), F_SETLK, &everything), "fcntl");
    const auto expect_locked = [&] {
        peer{[&](const channel&) {
            struct flock found = everything;
            must(fcntl(file.fd(), F_GETLK, &found), "fcntl");
            EXPECT_EQ(found.l_pid, getppid());
        }}.join();
    };

    target memory{link.hca(), way::shared, map_memory(area_bytes, MAP_SHARED, file.fd())};
    EXPECT_TRUE(link.works(memory));
    expect_locked();

    // The process as its own peer.
    const endpoint one{link.hca()};
    const endpoint other{link.hca()};
    connect(one.qp, other.qp);
    one.qp.post({IBV_WR_RDMA_WRITE, {one.memory.piece(0, 8)}, memory.remote()});
    EXPECT_TRUE(completes(one.cq));
    memory.deregister();
    expect_locked();
}

// A flock lasts as long as any copy of the descriptor that took it.
PROMISE(promise1_nothing_visible_changes, closing_a_file_still_unlocks_it) {
    const device hca;
    const scratch_file file{area_bytes};
    os::unique_fd locked = os::open_file(file.path(), O_RDWR);
    must(flock(locked.get(), LOCK_EX), "flock");
    const target memory{hca, way::shared, map_memory(area_bytes, MAP_SHARED, file.fd())};
    locked.reset();
    EXPECT_EQ(flock(file.fd(), LOCK_EX | LOCK_NB), 0);
}

// Creating a file beyond this limit raises SIGXFSZ.
PROMISE(promise1_nothing_visible_changes, under_a_limit_on_file_size) {
    const rig link;
    const rlimit small{page_bytes, RLIM_INFINITY};
    rlimit usual{};
    must(getrlimit(RLIMIT_FSIZE, &usual), "getrlimit");
    must(setrlimit(RLIMIT_FSIZE, &small), "setrlimit");
    const buffer memory{link.pd(), area_bytes};
    must(setrlimit(RLIMIT_FSIZE, &usual), "setrlimit");
    EXPECT_TRUE(link.works(memory));
}

class own_fault_handler {
public:
    explicit own_fault_handler(byte_span watched) : _page(watched.first(page_bytes)) {
        uffdio_api handshake{.api = UFFD_API};
        must(ioctl(_faults.get(), UFFDIO_API, &handshake), "UFFDIO_API");
        uffdio_register range{{reinterpret_cast<std::uintptr_t>(watched.data()), watched.size()},
                              UFFDIO_REGISTER_MODE_MISSING};
        must(ioctl(_faults.get(), UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
    }

    void expect_to_supply_a_page() const {
        must(madvise(_page.data(), page_bytes, MADV_DONTNEED), "madvise");
        const std::vector<std::byte> contents = pattern(page_bytes, 5);
        uffdio_copy copy{.dst = reinterpret_cast<std::uintptr_t>(_page.data()),
                         .src = reinterpret_cast<std::uintptr_t>(contents.data()),
                         .len = page_bytes};
        must(ioctl(_faults.get(), UFFDIO_COPY, &copy), "UFFDIO_COPY");
        EXPECT_TRUE(same_bytes(_page, contents));
    }

private:
    os::unique_fd _faults = open_userfaultfd();
    byte_span _page;
};

PROMISE(promise1_nothing_visible_changes, own_userfaultfd_from_before) {
    const rig link;
    const byte_span bytes = private_memory(area_bytes);
    fill(bytes, 1);
    const own_fault_handler handler{bytes};
    target memory{link.hca(), way::process_vm, bytes};
    EXPECT_TRUE(link.works(memory));
    memory.deregister();
    handler.expect_to_supply_a_page();
}

PROMISE_BY(private_ways, promise1_nothing_visible_changes, own_userfaultfd_while_registered) {
    const rig link;
    const target memory{link.hca(), by};
    fill(memory.bytes(), 1);
    const own_fault_handler handler{memory.bytes()};
    handler.expect_to_supply_a_page();
    EXPECT_TRUE(link.works(memory));
}

PROMISE_BY(private_ways, promise1_nothing_visible_changes, own_userfaultfd_afterwards) {
    const device hca;
    target memory{hca, by};
    memory.deregister();
    own_fault_handler{memory.bytes()}.expect_to_supply_a_page();
}

// "No store is lost, whether another thread or a system call makes it."

// Each of these takes adopted pages back, and none changes their contents.
void give_back(region& memory, std::size_t how) {
    const byte_span bytes = memory.bytes();
    switch (how % 5) {
    case 0:
        memory.deregister();
        break;
    case 1:
        peer{[](const channel&) {}}.join();
        break;
    case 2:
        must(madvise(bytes.data(), bytes.size(), MADV_NORMAL), "madvise");
        break;
    case 3:
        must(mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE | PROT_EXEC), "mprotect");
        break;
    default:
        EXPECT_EQ(mremap(bytes.data(), bytes.size(), bytes.size(), 0), bytes.data());
    }
}

constexpr std::size_t busy_bytes = 64 * page_bytes;

// A thread keeps calling `pass(bytes, n)`, with n counting from 0, while adopted pages are given
// back, registered anew and deregistered. Each pass checks what the one before it stored.
void expect_no_loss_by_thread(const std::function<bool(byte_span, std::uint64_t)>& pass) {
    for (int round = 0; round < rounds(10) && !testing::Test::HasFailure(); ++round) {
        peer{[&](const channel&) {
            const device hca;
            target memory{hca, way::adopted, busy_bytes};
            std::atomic<std::uint64_t> passes = 0;
            std::atomic<bool> lost = false;
            const std::jthread storer{[&](const std::stop_token& stop) {
                for (; !stop.stop_requested(); ++passes) {
                    lost = !pass(memory.bytes(), passes) || lost;
                }
            }};
            const auto let_it_run = [&] {
                const std::uint64_t enough = passes + 2;
                EXPECT_TRUE(wait_until([&] { return passes >= enough; }));
            };
            let_it_run();
            give_back(memory, round);
            let_it_run();
            region{hca.pd(), memory.bytes()}.deregister();
            memory.deregister();
            let_it_run();
            EXPECT_FALSE(lost) << "in round " << round;
        }}.join();
    }
}

// Adds one to a word of each page. False unless each held `expected`.
bool count_in_each_page(byte_span bytes, std::uint64_t expected) {
    bool intact = true;
    for (std::size_t offset = 0; offset < bytes.size(); offset += page_bytes) {
        intact = live<std::uint64_t>(bytes, offset).exchange(expected + 1) == expected && intact;
    }
    return intact;
}

PROMISE(promise1_no_store_is_lost, by_another_thread) {
    expect_no_loss_by_thread(count_in_each_page);
}

// A file whose two halves differ in every page, for reads that alternate between them.
class two_patterns {
public:
    explicit two_patterns(int flags) : _flags(flags) {
        _file.write(_halves[0]);
        _file.write(_halves[1], busy_bytes);
        must(fsync(_file.fd()), "fsync");
        unless_forbidden(open().get(), "O_DIRECT in the temporary folder");
    }

    [[nodiscard]] os::unique_fd open() const {
        return os::open_file(_file.path(), O_RDONLY | _flags);
    }
    [[nodiscard]] static off_t offset(std::uint64_t n) { return n % 2 == 0 ? 0 : busy_bytes; }
    [[nodiscard]] verdict arrived(byte_span bytes, std::uint64_t n) const {
        return same_bytes(bytes, _halves.at(n % 2));
    }

private:
    std::array<std::vector<std::byte>, 2> _halves{pattern(busy_bytes, 0), pattern(busy_bytes, 1)};
    scratch_file _file{2 * busy_bytes};
    int _flags;
};

void expect_no_loss_by_read(int flags) {
    const two_patterns source{flags};
    expect_no_loss_by_thread([&](byte_span bytes, std::uint64_t n) {
        static const os::unique_fd file = source.open();
        return pread(file.get(), bytes.data(), busy_bytes, two_patterns::offset(n)) == busy_bytes &&
               source.arrived(bytes, n);
    });
}

PROMISE(promise1_no_store_is_lost, by_read) {
    expect_no_loss_by_read(0);
}

// The disk writes to the pages that were there when the call began.
PROMISE(promise1_no_store_is_lost, by_direct_read) {
    expect_no_loss_by_read(O_DIRECT);
}

class asynchronous_reader {
public:
    asynchronous_reader() { unless_forbidden(syscall(SYS_io_setup, 1, &_context), "io_setup"); }

    void expect_no_loss(byte_span bytes, const std::function<void()>& meanwhile) {
        iocb read{.aio_lio_opcode = IOCB_CMD_PREAD,
                  .aio_fildes = static_cast<std::uint32_t>(_file.get()),
                  .aio_buf = reinterpret_cast<std::uintptr_t>(bytes.data()),
                  .aio_nbytes = busy_bytes,
                  .aio_offset = two_patterns::offset(++_reads)};
        std::array list{&read};
        ASSERT_EQ(syscall(SYS_io_submit, _context, 1, list.data()), 1);
        meanwhile();
        io_event done{};
        ASSERT_EQ(TEMP_FAILURE_RETRY(syscall(SYS_io_getevents, _context, 1, 1, &done, nullptr)), 1);
        EXPECT_EQ(done.res, busy_bytes);
        EXPECT_TRUE(_source.arrived(bytes, _reads));
    }

private:
    two_patterns _source{O_DIRECT};
    os::unique_fd _file = _source.open();
    aio_context_t _context = 0;
    std::uint64_t _reads = 0;
};

PROMISE(promise1_no_store_is_lost, by_aio_during_registration) {
    const device hca;
    asynchronous_reader reader;
    for (int round = 0; round < rounds(5); ++round) {
        const byte_span bytes = private_memory(busy_bytes);
        std::optional<region> memory;
        reader.expect_no_loss(bytes, [&] { memory.emplace(hca.pd(), bytes); });
        EXPECT_TRUE(memory && reached_by(*memory, way::process_vm));
    }
}

PROMISE(promise1_no_store_is_lost, by_aio_while_pages_are_given_back) {
    for (int round = 0; round < rounds(5); ++round) {
        peer{[&](const channel&) {
            const device hca;
            target memory{hca, way::adopted, busy_bytes};
            asynchronous_reader{}.expect_no_loss(memory.bytes(), [&] { give_back(memory, round); });
        }}.join();
    }
}

// An io_uring with one fixed buffer, whose pages the kernel holds on to.
class fixed_buffer {
public:
    explicit fixed_buffer(byte_span bytes)
        : _ring(static_cast<int>(
              unless_forbidden(syscall(SYS_io_uring_setup, 8, &_layout), "io_uring"))),
          _bytes(bytes) {
        const iovec whole{bytes.data(), bytes.size()};
        unless_forbidden(
            syscall(SYS_io_uring_register, _ring.get(), IORING_REGISTER_BUFFERS, &whole, 1),
            "a fixed buffer of io_uring");
    }

    void expect_a_read_to_arrive() const {
        std::ranges::fill(_bytes, std::byte{});
        const scratch_file source{0};
        source.write(pattern(_bytes.size(), 9));
        auto* entry = static_cast<io_uring_sqe*>(
            mmap(nullptr, page_bytes, PROT_WRITE, MAP_SHARED, _ring.get(), IORING_OFF_SQES));
        ASSERT_NE(entry, MAP_FAILED);
        entry->opcode = IORING_OP_READ_FIXED;
        entry->fd = source.fd();
        entry->addr = reinterpret_cast<std::uintptr_t>(_bytes.data());
        entry->len = static_cast<std::uint32_t>(_bytes.size());
        ++live<std::uint32_t>(map_memory(page_bytes, MAP_SHARED, _ring.get()), _layout.sq_off.tail);
        ASSERT_EQ(syscall(SYS_io_uring_enter, _ring.get(), 1, 1, IORING_ENTER_GETEVENTS, 0, 0), 1);
        EXPECT_TRUE(holds_pattern(_bytes, 9));
    }

private:
    io_uring_params _layout{};
    os::unique_fd _ring;
    byte_span _bytes;
};

PROMISE(promise1_no_store_is_lost, by_io_uring_into_pages_pinned_before) {
    const rig link;
    const byte_span bytes = private_memory(area_bytes);
    const fixed_buffer pinned{bytes};
    const target memory{link.hca(), way::process_vm, bytes};
    pinned.expect_a_read_to_arrive();
    EXPECT_TRUE(link.far_reads(memory.remote(), bytes));
}

PROMISE(promise1_no_store_is_lost, by_io_uring_into_pages_pinned_while_adopted) {
    const rig link;
    target memory{link.hca(), way::adopted, area_bytes};
    const byte_span bytes = memory.bytes(0, area_bytes / 2);
    const fixed_buffer pinned{bytes};
    const auto expect_pin_to_hold = [&](const char* after) {
        SCOPED_TRACE(after);
        pinned.expect_a_read_to_arrive();
        EXPECT_TRUE(memory.get() == nullptr || link.works(memory));
    };

    expect_separate_copies(memory.bytes(), fork);
    expect_pin_to_hold("fork");
    const byte_span rest = memory.bytes().last(page_bytes);
    must(madvise(rest.data(), page_bytes, MADV_DONTNEED), "madvise");
    EXPECT_TRUE(all_zero(rest));
    expect_pin_to_hold("discarding another page");
    must(mprotect(bytes.data(), bytes.size(), PROT_READ), "mprotect");
    must(mprotect(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE), "mprotect");
    expect_pin_to_hold("mprotect");
    memory.deregister();
    expect_pin_to_hold("deregistration");
    expect_separate_copies(memory.bytes(), fork);
    expect_pin_to_hold("a later fork");
}

PROMISE(promise1_no_store_is_lost, by_a_signal_handler) {
    const device hca;
    static const byte_span bytes = private_memory(busy_bytes);
    static std::atomic<std::uint64_t> signals = 0;
    static std::atomic<bool> lost = false;
    interrupt_often([](int) { lost = !count_in_each_page(bytes, signals++) || lost; });

    for (int round = 0; round < rounds(20); ++round) {
        region busy{hca.pd(), bytes};
        EXPECT_TRUE(round != 0 || reached_by(busy, way::adopted));
        give_back(busy, round);
    }
    const std::uint64_t enough = signals + 1;
    EXPECT_TRUE(wait_until([&] { return signals >= enough; }));
    EXPECT_FALSE(lost);
}

// Another process writes, reads back and adds in `memory`, and checks every result, while `churn`
// is called again and again.
void expect_no_loss_by_peer(const rig& link, std::atomic<std::uint64_t>& passes,
                            const region& memory, const std::function<void(int)>& churn) {
    constexpr std::uint64_t stop = std::uint64_t{1} << 63;
    const remote_memory counter = memory.remote();
    const std::size_t size = memory.bytes().size() - 8;
    const auto lost = link.far.start([=, passes = &passes](station& self) {
        for (std::uint64_t n = 0; n < stop; n = ++*passes) {
            const std::vector<std::byte> written(size, static_cast<std::byte>(n));
            std::ranges::copy(written, self.bytes(size).begin());
            if (self.perform(IBV_WR_RDMA_WRITE, size, counter + 8) != IBV_WC_SUCCESS ||
                self.perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, counter) != IBV_WC_SUCCESS ||
                live<std::uint64_t>(self.bytes(8)) != n ||
                self.perform(IBV_WR_RDMA_READ, size, counter + 8) != IBV_WC_SUCCESS ||
                !same_bytes(self.bytes(size), written)) {
                passes->store(stop);
                return true;
            }
        }
        return false;
    });
    for (int round = 0; round < rounds(30) && passes < stop; ++round) {
        const std::uint64_t before = passes;
        EXPECT_TRUE(wait_until([&] { return passes != before || before >= stop; }));
        churn(round);
    }
    passes += stop;
    EXPECT_FALSE(lost());
    EXPECT_EQ(live<std::uint64_t>(memory.bytes()), passes - stop);
}

PROMISE(promise1_no_store_is_lost, by_a_peer_whose_page_is_adopted_for_another_region) {
    auto& passes = shared_value<std::uint64_t>();
    const rig link;
    const byte_span bytes = private_memory(busy_bytes);
    const target small{link.hca(), way::process_vm, bytes.subspan(page_bytes + 64, 2000)};
    expect_no_loss_by_peer(link, passes, small, [&](int round) {
        region around{link.pd(), bytes};
        give_back(around, round);
    });
}

PROMISE(promise1_no_store_is_lost, by_a_peer_while_pages_are_given_back_and_adopted_again) {
    auto& passes = shared_value<std::uint64_t>();
    const rig link;
    target memory{link.hca(), way::adopted, area_bytes};
    expect_no_loss_by_peer(link, passes, memory, [&](int) {
        give_back(memory, 1);
        EXPECT_TRUE(reached_by(memory, way::adopted));
    });
}

PROMISE(promise1_no_store_is_lost, by_a_peer_while_pages_are_given_back_under_threads) {
    auto& passes = shared_value<std::uint64_t>();
    const rig link;
    target memory{link.hca(), way::adopted, area_bytes};
    const idle_thread second;
    expect_no_loss_by_peer(link, passes, memory,
                           [&](int round) { give_back(memory, 1 + (round % 4)); });
}

// "Stack, heap, static and file-backed memory all work, aligned or not, overlapping or not."

// Registers parts of `bytes` alone and then all together. `usual` is the way of the whole.
void expect_to_work(const rig& link, byte_span bytes, std::optional<way> usual) {
    const std::size_t aligned = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page_bytes;
    const std::array parts{bytes,
                           bytes.subspan(aligned, 2 * page_bytes),
                           bytes.subspan(aligned + 1, 3 * page_bytes),
                           bytes.subspan(aligned + page_bytes - 1, 2),
                           bytes.subspan(aligned + (2 * page_bytes), 4 * page_bytes),
                           bytes.last(1)};
    fill(bytes, 1);
    std::vector<std::byte> expected = pattern(bytes.size(), 1);
    std::uint64_t seed = 1;
    const auto use = [&](const region& memory) {
        EXPECT_TRUE(same_bytes(bytes, expected));
        EXPECT_TRUE(link.works(memory, ++seed));
        fill(byte_span{expected}.subspan(memory.bytes().data() - bytes.data(),
                                         memory.bytes().size()),
             seed);
    };

    for (const byte_span part : parts) {
        const region memory{link.pd(), part};
        EXPECT_TRUE(part.size() != bytes.size() || !usual || reached_by(memory, *usual));
        use(memory);
    }
    // The whole comes first and goes first, and then the other way round.
    for (const bool whole_first : {true, false}) {
        std::deque<region> together;
        for (std::size_t i = 0; i < parts.size(); ++i) {
            together.emplace_back(link.pd(), parts.at(whole_first ? i : parts.size() - 1 - i));
        }
        for (; !together.empty(); together.pop_front()) {
            std::ranges::for_each(together, use);
        }
    }
    EXPECT_TRUE(same_bytes(bytes, expected));
}

void expect_stack_to_work(const rig& link) {
    area local{};
    expect_to_work(link, local, way::process_vm);
}

PROMISE(promise1_all_memory_works, stack) {
    expect_stack_to_work(rig{});
}

PROMISE(promise1_all_memory_works, stack_of_a_thread) {
    const rig link;
    std::jthread{[&] { expect_stack_to_work(link); }}.join();
}

// The child's only thread runs on a stack that the kernel does not label as one.
PROMISE(promise1_all_memory_works, stack_of_a_child_that_a_thread_forked) {
    std::jthread{[] { peer{[](const channel&) { expect_stack_to_work(rig{}); }}.join(); }}.join();
}

// The region holds the frames of ibv_reg_mr itself, or of the calls that take its pages back.
PROMISE(promise1_all_memory_works, stack_of_a_coroutine) {
    static const rig link;
    static const byte_span stack = private_memory(256 * page_bytes);
    static std::optional<target> memory;
    const auto on_that_stack = [](void (*body)()) {
        ucontext_t caller{};
        ucontext_t coroutine{};
        getcontext(&coroutine);
        coroutine.uc_stack = {.ss_sp = stack.data(), .ss_size = stack.size()};
        coroutine.uc_link = &caller;
        makecontext(&coroutine, body, 0);
        must(swapcontext(&caller, &coroutine), "swapcontext");
    };
    on_that_stack([] { memory.emplace(link.hca(), way::process_vm, stack); });
    memory.reset();
    for (int how = 0; how < 2; ++how) {
        static int chosen = 0;
        chosen = how;
        memory.emplace(link.hca(), way::adopted, stack);
        on_that_stack([] { give_back(memory.value(), chosen); });
        memory.reset();
    }
    expect_to_work(link, stack.first(area_bytes), std::nullopt);
}

PROMISE(promise1_all_memory_works, heap_below_the_break) {
    expect_to_work(rig{}, heap_block(area_bytes), way::adopted);
}

PROMISE(promise1_all_memory_works, heap_in_a_mapping_of_its_own) {
    expect_to_work(rig{}, mapped_heap_block(busy_bytes), way::adopted);
}

// The library's own allocations lie in these pages, and change while they are being adopted.
PROMISE(promise1_all_memory_works, the_whole_heap_at_once) {
    const byte_span first = heap_block(area_bytes);
    const rig link;
    fill(first, 1);
    for (int how = 0; how < 2; ++how) {
        region heap{link.pd(), {first.data(), static_cast<std::byte*>(sbrk(0))}};
        EXPECT_TRUE(link.far_reads(heap.remote(), first));
        give_back(heap, how);
        EXPECT_TRUE(link.works(buffer{link.pd(), area_bytes}));
    }
    EXPECT_TRUE(holds_pattern(first, 1));
}

PROMISE(promise1_all_memory_works, static_zeros) {
    static std::array<area, 2> zeros; // the first page of these may still belong to the file
    expect_to_work(rig{}, zeros[1], way::adopted);
}

PROMISE(promise1_all_memory_works, static_data) {
    static area data{std::byte{1}};
    expect_to_work(rig{}, data, way::process_vm);
}

PROMISE(promise1_all_memory_works, static_constants) {
    static constexpr area constants{std::byte{1}, std::byte{2}};
    const rig link;
    const target memory{link.hca(), way::process_vm, const_cast<area&>(constants),
                        IBV_ACCESS_REMOTE_READ};
    EXPECT_TRUE(link.far_reads(memory.remote(), constants));
}

PROMISE(promise1_all_memory_works, thread_local_storage) {
    thread_local area local;
    const rig link;
    expect_to_work(link, local, std::nullopt);
    // Now with errno and the thread's control block, which lie beside it.
    for (int how = 0; how < 2; ++how) {
        region rounded{link.pd(), whole_pages_around(local)};
        fill(local, how);
        give_back(rounded, how);
        EXPECT_TRUE(holds_pattern(local, how));
    }
}

PROMISE(promise1_all_memory_works, private_file) {
    const scratch_file file{area_bytes};
    const byte_span bytes = map_memory(area_bytes, MAP_PRIVATE, file.fd());
    expect_to_work(rig{}, bytes, way::process_vm);
    EXPECT_TRUE(all_zero(file.contents()));
    file.write(pattern(area_bytes, 3));
    must(madvise(bytes.data(), area_bytes, MADV_DONTNEED), "madvise");
    EXPECT_TRUE(holds_pattern(bytes, 3));
}

PROMISE(promise1_all_memory_works, shared_file) {
    const scratch_file file{page_bytes + area_bytes};
    const byte_span bytes = map_memory(page_bytes + area_bytes, MAP_SHARED, file.fd());
    must(munmap(bytes.data(), page_bytes), "munmap"); // so that the mapping has an offset
    expect_to_work(rig{}, bytes.last(area_bytes), way::shared);
    const std::vector<std::byte> contents = file.contents();
    EXPECT_TRUE(all_zero(std::span{contents}.first(page_bytes)));
    EXPECT_TRUE(same_bytes(std::span{contents}.last(area_bytes), bytes.last(area_bytes)));
}

PROMISE(promise1_all_memory_works, shared_file_whose_name_has_passed_to_another) {
    const scratch_file file{area_bytes};
    const byte_span bytes = map_memory(area_bytes, MAP_SHARED, file.fd());
    const scratch_file successor{area_bytes};
    std::filesystem::rename(successor.path(), file.path());
    expect_to_work(rig{}, bytes, std::nullopt);
    EXPECT_TRUE(all_zero(successor.contents()));
}

PROMISE(promise1_all_memory_works, memfd) {
    expect_to_work(rig{}, memory_for(way::shared, area_bytes), way::shared);
}

// Memory that the other process inherited must still be the same memory afterwards.
void expect_to_stay_shared(byte_span bytes) {
    const rig link;
    expect_to_work(link, bytes, way::process_vm);
    link.far([=](station&) { fill(bytes, 4); });
    EXPECT_TRUE(holds_pattern(bytes, 4));
}

PROMISE(promise1_all_memory_works, shared_anonymous) {
    expect_to_stay_shared(map_memory(area_bytes, MAP_SHARED));
}

PROMISE(promise1_all_memory_works, system_v) {
    expect_to_stay_shared(system_v_memory(area_bytes));
}

PROMISE(promise1_all_memory_works, several_kinds_in_one_region) {
    const scratch_file file{area_bytes};
    const byte_span bytes = private_memory(area_bytes);
    map_memory(page_bytes, MAP_PRIVATE | MAP_FIXED, file.fd(), &bytes[page_bytes]);
    const byte_span shared =
        map_memory(2 * page_bytes, MAP_SHARED | MAP_FIXED, file.fd(), &bytes[4 * page_bytes]);
    expect_to_work(rig{}, bytes, std::nullopt);
    EXPECT_TRUE(
        same_bytes(std::span<const std::byte>{file.contents()}.first(shared.size()), shared));
}

} // namespace
} // namespace uhca::test
