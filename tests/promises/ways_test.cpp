// How one process reaches another's memory: which way is chosen when, and the rules of each.
#include "os/names.h"
#include "rig.h"

#include <deque>
#include <fcntl.h>
#include <fstream>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr std::size_t size = 4 * page_bytes;

// Makes these system calls of this process end in `outcome`, a SECCOMP_RET_ value.
void filter_calls(std::initializer_list<std::uint32_t> calls, std::uint32_t outcome) {
    std::vector<sock_filter> program{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const std::uint32_t call : calls) {
        program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
        program.push_back(BPF_STMT(BPF_RET | BPF_K, outcome));
    }
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
    const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "PR_SET_NO_NEW_PRIVS");
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "PR_SET_SECCOMP");
}

void refuse_process_vm() {
    filter_calls({SYS_process_vm_readv, SYS_process_vm_writev}, SECCOMP_RET_ERRNO | EPERM);
}

// The process dies if it copies through the kernel with /proc/<pid>/mem.
void forbid_proc_mem() {
    filter_calls({SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev}, SECCOMP_RET_KILL_PROCESS);
}

void forbid_process_vm() {
    filter_calls({SYS_process_vm_readv, SYS_process_vm_writev}, SECCOMP_RET_KILL_PROCESS);
}

verdict copied_because(const region& memory, const std::string& reason) {
    const std::string why = status_of(memory.remote().key).why;
    if (why.find(reason) == std::string::npos) {
        return testing::AssertionFailure() << "the reason given is: " << why;
    }
    return reached_by(memory, way::process_vm);
}

// A write, a read, a small and a large send, and an atomic.
void expect_every_request_to_work(const rig& link, const region& memory) {
    EXPECT_TRUE(link.works(memory));
    for (const std::size_t length : {small_bytes, memory.bytes().size()}) {
        link.near.end.qp.receive({memory.whole()});
        EXPECT_EQ(link.far_does(IBV_WR_SEND, length, {}, length), IBV_WC_SUCCESS);
        EXPECT_TRUE(completes(link.near.end.cq));
        EXPECT_TRUE(holds_pattern(memory.bytes(0, length), length));
    }
    live<std::uint64_t>(memory.bytes()) = 41;
    EXPECT_EQ(link.far_does(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, memory.remote()), IBV_WC_SUCCESS);
    EXPECT_EQ(live<std::uint64_t>(memory.bytes()), 42);
}

// The table of ways

// What status reports is what happens: the other process would die of any other way.
PROMISE_BY(region_ways, ways_each_is_the_one_reported, for_every_request) {
    const rig link;
    const target memory{link.hca(), by};
    ASSERT_TRUE(link.works(memory));
    link.far([=](station&) {
        if (by != way::process_vm) {
            forbid_process_vm();
        }
        if (by != way::proc_mem) {
            forbid_proc_mem();
        }
    });
    expect_every_request_to_work(link, memory);
}

PROMISE(ways_each_is_the_one_reported, for_small_sends_through_the_ring) {
    const rig link;
    const target memory{link.hca(), way::process_vm, private_memory(size).subspan(8, 1000)};
    for (std::uint64_t n = 0; n < 200; ++n) {
        link.near.end.qp.receive({memory.whole()});
        ASSERT_EQ(link.far_does(IBV_WR_SEND, small_bytes, {}, n), IBV_WC_SUCCESS);
        EXPECT_TRUE(completes(link.near.end.cq));
        EXPECT_TRUE(holds_pattern(memory.bytes(0, small_bytes), n));
        if (n == 0) {
            link.far([](station&) {
                forbid_process_vm();
                forbid_proc_mem();
            });
        }
    }
}

PROMISE(ways_work_when_process_vm_is_refused, to_both_processes) {
    refuse_process_vm();
    const rig link;
    expect_every_request_to_work(link, target{link.hca(), way::adopted});
    const idle_thread second;
    expect_every_request_to_work(link, target{link.hca(), way::proc_mem});
}

PROMISE(ways_work_when_process_vm_is_refused, to_the_requester_only_and_late) {
    const rig link;
    const idle_thread second;
    const target memory{link.hca(), way::process_vm};
    ASSERT_TRUE(link.works(memory));
    link.far([](station&) { refuse_process_vm(); });
    expect_every_request_to_work(link, memory);
}

// Its pid then names a zombie, which has no memory.
PROMISE(ways_work_when_process_vm_is_refused, because_the_main_thread_has_ended) {
    std::thread{[] {
        const rig link; // here, since a peer dies with the thread that made it
        const buffer memory{link.pd(), 16 * page_bytes};
        EXPECT_TRUE(wait_until([] { return !std::filesystem::exists("/proc/self/exe"); }));
        expect_every_request_to_work(link, memory);
        expect_every_request_to_work(link, buffer{link.pd(), size});
        std::fflush(stdout);
        _exit(0);
    }}.detach();
    syscall(SYS_exit, 0);
}

// Returns in a child that is process 1 of a new PID namespace. The caller waits, and ends with it.
void enter_pid_namespace() {
    const std::string identity = std::to_string(getuid()) + " " + std::to_string(getuid()) + " 1";
    unless_forbidden(unshare(CLONE_NEWUSER | CLONE_NEWPID), "user and PID namespaces");
    std::ofstream{"/proc/self/uid_map"} << identity;
    if (const pid_t pid = os::checked(fork(), "fork"); pid != 0) {
        _exit(child_process{pid}.wait(4 * patience));
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

// Both are process 1, with their memory at the same addresses. A copy by pid would hit the sender.
PROMISE(ways_work_between_pid_namespaces, whose_ids_collide) {
    peer probe{[](const channel&) { enter_pid_namespace(); }};
    if (const int result = probe.wait(); result != 0) {
        _exit(result);
    }
    const byte_span bytes = private_memory(size);
    const remote_station one{enter_pid_namespace};
    remote_station other{enter_pid_namespace};
    connect(one, other);
    // Its first and last page are copied through the kernel, and the rest is mapped.
    const auto enrol = [=](station& self) {
        EXPECT_EQ(getpid(), 1);
        static const region memory{self.hca.pd(), bytes.subspan(8, size - 16)};
        return memory.remote();
    };
    const remote_memory ones = one(enrol);
    const remote_memory others = other(enrol);
    EXPECT_TRUE(reached_by(ones.key, way::adopted));

    constexpr int additions = 2000;
    const auto add_to = [](remote_memory counter) {
        return [=](station& self) {
            for (int n = 0; n < additions; ++n) {
                ASSERT_EQ(self.perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, counter), IBV_WC_SUCCESS);
            }
            fill(self.bytes(size - 24), counter.key);
            EXPECT_EQ(self.perform(IBV_WR_RDMA_WRITE, size - 24, counter + 8), IBV_WC_SUCCESS);
        };
    };
    const auto first_done = one.start(add_to(others));
    other(add_to(ones));
    first_done();
    const auto holds = [=](std::uint32_t seed) {
        return [=](station&) {
            EXPECT_EQ(live<std::uint64_t>(bytes, 8), additions);
            EXPECT_TRUE(holds_pattern(bytes.subspan(16, size - 24), seed));
        };
    };
    one(holds(ones.key));
    other(holds(others.key));

    // The daemon must tell which process 1 has died.
    other.kill();
    ASSERT_TRUE(wait_until([&] { return status_of(others.key).way == "absent"; }));
    EXPECT_TRUE(reached_by(ones.key, way::adopted));
    EXPECT_EQ(one([=](station& self) { return self.perform(IBV_WR_RDMA_WRITE, 8, others); }),
              IBV_WC_RETRY_EXC_ERR);
}

PROMISE_BY(region_ways, ways_work_without_locked_memory, under_a_limit_of_64_kib) {
    const rlimit limit{64 * 1024, 64 * 1024};
    must(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
    const rig link;
    expect_every_request_to_work(link, target{link.hca(), by, station::memory_bytes});
}

// "Where no way works, registration fails and names the cause."

void expect_registration_to_fail(const std::string& cause) {
    const device hca;
    const byte_span bytes = private_memory(size);
    fill(bytes, 1);
    const scratch_file errors{0};
    const os::unique_fd usual{dup(STDERR_FILENO)};
    dup2(errors.fd(), STDERR_FILENO);
    const int error = error_of(ibv_reg_mr(hca.pd(), bytes.data(), size, full_access));
    dup2(usual.get(), STDERR_FILENO);

    EXPECT_NE(error, 0);
    EXPECT_TRUE(holds_pattern(bytes, 1));
    const std::vector<std::byte> written = errors.contents();
    const std::string text{reinterpret_cast<const char*>(written.data()), written.size()};
    EXPECT_NE(text.find(cause), std::string::npos) << text;
    EXPECT_EQ(std::ranges::count(text, '\n'), 1) << text;
}

PROMISE(ways_none_fails_and_names_the_cause, when_none_is_allowed) {
    setenv(names::ways_variable, "", 1);
    expect_registration_to_fail(names::ways_variable);
}

PROMISE(ways_none_fails_and_names_the_cause, when_the_process_is_not_dumpable) {
    must(prctl(PR_SET_DUMPABLE, 0), "PR_SET_DUMPABLE");
    expect_registration_to_fail("dumpable");
}

// "Atomics on one host are serialised by their target word, whichever way reaches it."

struct three_adders {
    std::atomic<int>& busy = shared_value<int>();
    std::array<remote_station, 3> adders;
    device hca;

    // Each takes one of `words`, which all name the word at the start of `sum`.
    void expect_no_loss(const std::array<remote_memory, 3>& words, byte_span sum) const {
        // They add for as long as the slowest does, so that all overlap.
        const int least = rounds(5000);
        busy = static_cast<int>(adders.size());
        std::deque<endpoint> ends;
        for (const remote_station& adder : adders) {
            const queue_pair& qp = ends.emplace_back(hca).qp;
            qp.connect(adder([ours = qp.address()](station& self) {
                self.reconnect(ours);
                return self.end.qp.address();
            }));
        }
        for (std::size_t n = 0; const remote_station& adder : adders) {
            std::ignore = adder.start([=, busy = &busy, word = words.at(n++)](station& self) {
                std::uint64_t added = 0;
                while (*busy != 0 &&
                       self.perform(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, word) == IBV_WC_SUCCESS) {
                    *busy -= std::cmp_equal(++added, least) ? 1 : 0;
                }
                return added;
            });
        }
        std::uint64_t total = 0;
        for (const remote_station& adder : adders) {
            total += adder.receive<std::uint64_t>();
        }
        EXPECT_EQ(busy, 0);
        EXPECT_EQ(live<std::uint64_t>(sum), total);
    }
};

PROMISE(ways_atomics_are_serialised, on_a_word_that_is_both_mapped_and_copied) {
    const three_adders it;
    // A region has one mapped window. That of the whole lies beyond this page of a file.
    const byte_span bytes = private_memory(size);
    const scratch_file file{page_bytes};
    map_memory(page_bytes, MAP_PRIVATE | MAP_FIXED, file.fd(), &bytes[page_bytes]);
    const target whole{it.hca, way::adopted, bytes};
    const target first_page{it.hca, way::adopted, bytes.first(page_bytes)};
    EXPECT_EQ(status_of(whole.remote().key).mapped_bytes, 2 * page_bytes);
    const owned<ibv_mr> from_zero =
        own(ibv_reg_mr_iova(it.hca.pd(), bytes.data(), 8, 0, full_access));
    it.expect_no_loss({whole.remote(), first_page.remote(), {0, from_zero->rkey}}, bytes);
}

PROMISE(ways_atomics_are_serialised, on_a_word_that_has_several_addresses) {
    const three_adders it;
    const byte_span bytes = map_memory(size, MAP_SHARED);
    const auto registered_alias = [&] {
        void* alias = mremap(bytes.data(), 0, size, MREMAP_MAYMOVE);
        return target{it.hca, way::process_vm, {static_cast<std::byte*>(alias), size}};
    };
    const std::array aliases{registered_alias(), registered_alias(), registered_alias()};
    it.expect_no_loss({aliases[0].remote(), aliases[1].remote(), aliases[2].remote()}, bytes);
}

// Adoption

PROMISE(ways_adoption, takes_only_whole_pages_inside_the_region) {
    const rig link;
    const auto mapped_bytes = [&](std::size_t offset, std::size_t length) {
        const region memory{link.pd(), private_memory(size).subspan(offset, length)};
        EXPECT_TRUE(link.works(memory));
        return status_of(memory.remote().key).mapped_bytes;
    };
    EXPECT_EQ(mapped_bytes(0, size), size);
    EXPECT_EQ(mapped_bytes(1, size - 1), size - page_bytes);
    EXPECT_EQ(mapped_bytes(1, size - 2), size - (2 * page_bytes));
    EXPECT_EQ(mapped_bytes(1, (2 * page_bytes) - 2), 0);
    EXPECT_TRUE(copied_because(region{link.pd(), private_memory(size).first(100)}, "page"));
}

PROMISE(ways_adoption, never_takes_the_stack) {
    const device hca;
    std::array<std::byte, size> local{};
    EXPECT_TRUE(copied_because(region{hca.pd(), local}, "stack"));
}

PROMISE(ways_adoption, needs_a_single_thread) {
    const device hca;
    const target earlier{hca, way::adopted};
    const idle_thread second;
    EXPECT_TRUE(copied_because(buffer{hca.pd(), size}, "thread"));
    EXPECT_TRUE(reached_by(earlier, way::adopted));
}

PROMISE(ways_adoption, leaves_locked_memory_alone) {
    const device hca;
    const byte_span bytes = private_memory(size);
    must(mlock2(bytes.data(), size, MLOCK_ONFAULT), "mlock2");
    EXPECT_TRUE(copied_because(region{hca.pd(), bytes}, "locked"));
}

#ifdef __x86_64__
PROMISE(ways_adoption, stops_where_libc_is_patched) {
    const rig link;
    patch_madvise(glibc_symbol("madvise"));
    const buffer memory{link.pd(), size};
    EXPECT_TRUE(copied_because(memory, "libc"));
    EXPECT_TRUE(link.works(memory));
}
#endif

// Each region is a page between two that are not, so each adoption costs two mappings.
std::deque<region> register_apart(const rig& link, byte_span bytes) {
    std::deque<region> regions;
    for (std::size_t offset = page_bytes; offset < bytes.size(); offset += 2 * page_bytes) {
        regions.emplace_back(link.pd(), bytes.subspan(offset, page_bytes));
    }
    return regions;
}

PROMISE(ways_adoption, stops_at_a_cap_and_resumes_below_it) {
    const rig link;
    std::deque<region> regions = register_apart(link, private_memory(2 * 1100 * page_bytes));
    EXPECT_TRUE(reached_by(regions.front(), way::adopted));
    EXPECT_TRUE(reached_by(regions.back(), way::process_vm));
    EXPECT_TRUE(link.works(regions.front()));
    EXPECT_TRUE(link.works(regions.back()));
    regions.pop_front();
    EXPECT_TRUE(link.works(target{link.hca(), way::adopted}));
}

#ifndef __SANITIZE_ADDRESS__ // whose allocator dies when it can make no more mappings
PROMISE(ways_adoption, leaves_the_last_mappings_to_the_program) {
    const rig link;
    const byte_span bytes = private_memory(2 * 8 * page_bytes);
    std::size_t limit = 0;
    std::ifstream{"/proc/sys/vm/max_map_count"} >> limit;

    // Pages of alternating protection, until the kernel allows no more mappings.
    const byte_span filler = map_memory((limit + 2) * page_bytes, MAP_PRIVATE | MAP_NORESERVE);
    std::size_t used = page_bytes;
    while (mprotect(&filler[used], page_bytes, PROT_NONE) == 0) {
        used += 2 * page_bytes;
    }
    constexpr std::size_t spare = 200;
    must(munmap(&filler[used - (spare * page_bytes)], spare * page_bytes), "munmap");

    const std::deque<region> regions = register_apart(link, bytes);
    EXPECT_TRUE(link.works(regions.back()));
    EXPECT_TRUE(reached_by(regions.back(), way::process_vm));
    for (std::size_t n = 0; n < spare / 2; ++n) {
        map_memory(page_bytes, MAP_SHARED);
    }
}
#endif

// Otherwise a program that registers again and again would fill the machine.
PROMISE(ways_adoption, gives_its_mappings_back) {
    const rig link;
    const byte_span bytes = private_memory(64 * page_bytes);
    const auto mappings = [](pid_t pid) {
        std::ifstream maps{"/proc/" + std::to_string(pid) + "/maps"};
        return std::count(std::istreambuf_iterator<char>{maps}, {}, '\n');
    };
    ASSERT_TRUE(link.works(target{link.hca(), way::adopted, bytes}));
    const auto ours = mappings(getpid());
    const auto theirs = mappings(link.far.pid());
    constexpr int registrations = 300;
    for (int n = 0; n < registrations; ++n) {
        ASSERT_TRUE(link.works(region{link.pd(), bytes.first(size)}));
    }
    EXPECT_LT(mappings(getpid()) - ours, registrations / 10);
    EXPECT_LT(mappings(link.far.pid()) - theirs, registrations / 3);
}

// The ring

// Every kind of request has been made once, and a small send now waits in the ring.
struct waiting_send {
    waiting_send() {
        expect_every_request_to_work(link, memory);
        std::ranges::fill(memory.bytes(), std::byte{});
        link.near.end.qp.receive({memory.piece(0, small_bytes)}, 1);
        link.near.end.qp.receive({memory.whole()}, 2);
        still.emplace();
        EXPECT_EQ(link.far_does(IBV_WR_SEND, small_bytes, {}, 1), IBV_WC_SUCCESS);
        EXPECT_TRUE(all_zero(memory.bytes())) << "the send did not go through the ring";
    }

    [[nodiscard]] byte_span bytes() const { return memory.bytes(0, small_bytes); }
    [[nodiscard]] verdict is_reported() const {
        return completes(link.near.end.cq, IBV_WC_SUCCESS, 1);
    }

    rig link;
    target memory{link.hca(), way::ring};
    std::optional<daemon_paused> still;
};

PROMISE_BY(ring_only, ways_the_ring_defers_only_the_copy, until_the_completion_is_reported) {
    const waiting_send it;
    EXPECT_TRUE(it.is_reported());
    EXPECT_TRUE(holds_pattern(it.bytes(), 1));
}

PROMISE_BY(ring_only, ways_the_ring_defers_only_the_copy, into_a_scatter_list) {
    const rig link;
    const target memory{link.hca(), by};
    for (std::size_t length = 0; length <= 600; length += 1 + (length / 8)) {
        std::ranges::fill(memory.bytes(), std::byte{});
        link.near.end.qp.receive(
            {memory.piece(2000, 5), memory.piece(1000, 20), memory.piece(0, 900)});
        ASSERT_EQ(link.far_does(IBV_WR_SEND, length, {}, length), IBV_WC_SUCCESS);
        EXPECT_EQ(link.near.end.cq.next().byte_len, length);

        std::vector<std::byte> message = pattern(length, length);
        message.resize(925);
        std::vector<std::byte> expected(size);
        std::copy_n(message.data(), 5, &expected[2000]);
        std::copy_n(&message[5], 20, &expected[1000]);
        std::copy_n(&message[25], 900, expected.data());
        EXPECT_TRUE(same_bytes(memory.bytes(), expected)) << length << " bytes";
    }
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, a_write) {
    const waiting_send it;
    EXPECT_EQ(it.link.far_does(IBV_WR_RDMA_WRITE, small_bytes, it.memory.remote(), 2),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(it.is_reported());
    EXPECT_TRUE(holds_pattern(it.bytes(), 2));
}

// A program that sees the flag expects the earlier message, also where the flag's page is mapped.
PROMISE(ways_nothing_overtakes_the_ring, a_write_to_another_region) {
    const rig link;
    const target flag{link.hca(), way::adopted};
    const target memory{link.hca(), way::ring, private_memory(size).subspan(8, small_bytes)};
    expect_every_request_to_work(link, memory);
    ASSERT_TRUE(link.works(flag));
    link.near.end.qp.receive({memory.whole()});
    const daemon_paused still;
    EXPECT_EQ(link.far_does(IBV_WR_SEND, small_bytes, {}, 1), IBV_WC_SUCCESS);
    EXPECT_EQ(link.far_does(IBV_WR_RDMA_WRITE, 8, flag.remote()), IBV_WC_SUCCESS);
    EXPECT_TRUE(holds_pattern(memory.bytes(), 1));
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, a_read) {
    const waiting_send it;
    EXPECT_TRUE(it.link.far_reads(it.memory.remote(), pattern(small_bytes, 1)));
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, an_atomic) {
    const waiting_send it;
    EXPECT_EQ(it.link.far_does(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, it.memory.remote()), IBV_WC_SUCCESS);
    EXPECT_TRUE(it.is_reported());
    std::vector<std::byte> expected = pattern(small_bytes, 1);
    ++live<std::uint64_t>(expected);
    EXPECT_TRUE(same_bytes(it.bytes(), expected));
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, a_larger_send) {
    const waiting_send it;
    EXPECT_EQ(it.link.far_does(IBV_WR_SEND, size, {}, 2), IBV_WC_SUCCESS);
    EXPECT_TRUE(it.is_reported());
    EXPECT_TRUE(completes(it.link.near.end.cq, IBV_WC_SUCCESS, 2));
    EXPECT_TRUE(holds_pattern(it.memory.bytes(), 2));
}

// Whatever `event` is, the bytes are in place when it returns, and are never written again.
void expect_ring_to_be_emptied(const std::function<void(waiting_send&)>& event) {
    waiting_send it;
    it.still.reset();
    event(it);
    EXPECT_TRUE(holds_pattern(it.bytes(), 1));
    fill(it.bytes(), 2);
    std::ignore = wait_until([&] { return it.link.near.end.cq.poll().has_value(); }, glance);
    EXPECT_TRUE(holds_pattern(it.bytes(), 2));
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, deregistration) {
    expect_ring_to_be_emptied([](waiting_send& it) { it.memory.deregister(); });
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, resetting_the_qp) {
    expect_ring_to_be_emptied([](waiting_send& it) { it.link.near.end.qp.move_to(IBV_QPS_RESET); });
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, destroying_the_qp) {
    expect_ring_to_be_emptied([](waiting_send& it) { it.link.near.end.qp.destroy(); });
}

PROMISE_BY(ring_only, ways_nothing_overtakes_the_ring, munmap) {
    waiting_send it;
    it.still.reset();
    const byte_span fresh = map_memory(size, MAP_PRIVATE | MAP_FIXED, -1, it.bytes().data());
    EXPECT_TRUE(it.is_reported());
    EXPECT_TRUE(all_zero(fresh));
}

// Neither the receiver nor the daemon takes anything out.
PROMISE_BY(ring_only, ways_the_ring_defers_only_the_copy, even_when_it_is_full) {
    const rig link;
    const target memory{link.hca(), by, station::depth * small_bytes};
    expect_every_request_to_work(link, memory);
    for (std::size_t n = 0; n < station::depth; ++n) {
        link.near.end.qp.receive({memory.piece(n * small_bytes, small_bytes)}, n);
    }
    const daemon_paused still;
    link.far([](station& self) {
        for (std::size_t n = 0; n < station::depth; ++n) {
            fill(self.bytes(small_bytes), n);
            ASSERT_EQ(self.perform(IBV_WR_SEND, small_bytes), IBV_WC_SUCCESS);
        }
    });
    for (std::size_t n = 0; n < station::depth; ++n) {
        ASSERT_TRUE(completes(link.near.end.cq, IBV_WC_SUCCESS, n));
        ASSERT_TRUE(holds_pattern(memory.bytes(n * small_bytes, small_bytes), n));
    }
}

} // namespace
} // namespace uhca::test
