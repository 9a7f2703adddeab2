// Which bytes a request touches, and in what order: promises 2 and 3.
#include "rig.h"
#include "tracer.h"

#include <numeric>
#include <ranges>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr std::array one_sided{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD};

// "No byte outside a valid key's range and rights is read or written."

// A region that starts and ends in the middle of a page, among bytes that must not change.
struct guarded {
    static constexpr std::size_t margin = page_bytes + 104;
    static constexpr std::size_t size = 3 * page_bytes;

    explicit guarded(way by, unsigned access = full_access)
        : all(memory_for(by, 6 * page_bytes)),
          memory(link.hca(), by, all.subspan(margin, size), access) {
        fill(all, 1);
    }

    [[nodiscard]] verdict refuses(ibv_wr_opcode opcode, std::size_t length,
                                  remote_memory remote) const {
        if (const auto result = link.far_does(opcode, length, remote, 2);
            result != IBV_WC_REM_ACCESS_ERR) {
            return testing::AssertionFailure()
                   << "opcode " << opcode << " gave: " << ibv_wc_status_str(result);
        }
        const verdict unread = link.far_holds(pattern(length, 2));
        return unread ? holds_pattern(all, 1) : unread;
    }

    void expect_all_refused(remote_memory remote) const {
        for (const ibv_wr_opcode opcode : one_sided) {
            EXPECT_TRUE(refuses(opcode, 8, remote));
        }
    }

    // Everything is as it began, apart from `length` bytes at that offset of the region.
    [[nodiscard]] verdict changed_only(std::size_t offset, std::size_t length,
                                       std::uint64_t seed) const {
        std::vector<std::byte> expected = pattern(all.size(), 1);
        fill(byte_span{expected}.subspan(margin + offset, length), seed);
        verdict result = same_bytes(all, expected);
        fill(all, 1);
        return result;
    }

    rig link;
    byte_span all;
    target memory;
};

PROMISE_BY(every_way, promise2_no_byte_outside_the_key, beside_a_valid_request) {
    const guarded it{by};
    constexpr std::size_t window = (2 * page_bytes) - guarded::margin; // the first whole page
    for (const std::size_t length : {1UL, 7UL, small_bytes, 65UL, 1000UL, page_bytes + 1}) {
        for (const std::size_t offset : {0UL, window - 1, window, guarded::size - length}) {
            SCOPED_TRACE(std::to_string(length) + " bytes at " + std::to_string(offset));
            const remote_memory remote = it.memory.remote(offset);
            EXPECT_EQ(it.link.far_does(IBV_WR_RDMA_WRITE, length, remote, 2), IBV_WC_SUCCESS);
            EXPECT_TRUE(it.changed_only(offset, length, 2));

            // The receive is longer than the message, if the region allows.
            it.link.near.end.qp.receive({it.memory.piece(offset, guarded::size - offset)});
            EXPECT_EQ(it.link.far_does(IBV_WR_SEND, length, {}, 3), IBV_WC_SUCCESS);
            EXPECT_TRUE(completes(it.link.near.end.cq));
            EXPECT_TRUE(it.changed_only(offset, length, 3));
        }
    }
}

PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, across_its_ends) {
    const guarded it{by};
    ASSERT_TRUE(it.link.far_reads(it.memory.remote(), it.memory.bytes()));
    const remote_memory start = it.memory.remote();
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        EXPECT_TRUE(it.refuses(opcode, 1, start + -1));
        EXPECT_TRUE(it.refuses(opcode, 2, start + -1));
        EXPECT_TRUE(it.refuses(opcode, 2, start + (guarded::size - 1)));
        EXPECT_TRUE(it.refuses(opcode, 1, start + guarded::size));
        EXPECT_TRUE(it.refuses(opcode, guarded::size + 1, start));
    }
    it.expect_all_refused(start + -8);
    it.expect_all_refused(start + guarded::size);
}

PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, through_arithmetic_that_wraps) {
    const guarded it{by};
    ASSERT_TRUE(it.link.far_reads(it.memory.remote(), it.memory.bytes()));
    const remote_memory start = it.memory.remote();
    it.expect_all_refused({~std::uint64_t{7}, start.key});
    it.expect_all_refused({0, start.key});
    it.expect_all_refused(start + (std::uint64_t{1} << 32));
    it.expect_all_refused(start + (std::uint64_t{1} << 63));
    EXPECT_TRUE(it.refuses(IBV_WR_RDMA_WRITE, page_bytes, {~std::uint64_t{7}, start.key}));
}

// A second region gives every right to the same pages, and the other process has used it.
PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, without_the_right) {
    for (const auto& [opcode, right] : {std::pair{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
                                        {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
                                        {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC}}) {
        const guarded it{by, full_access & ~right};
        const region generous{it.link.pd(), it.all};
        ASSERT_TRUE(it.link.works(generous, 1));
        EXPECT_TRUE(it.refuses(opcode, 8, it.memory.remote(page_bytes)));
    }
}

PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, of_another_protection_domain) {
    const guarded it{by};
    const owned<ibv_pd> other = own(ibv_alloc_pd(it.link.hca().context()));
    const region foreign{other.get(), it.memory.bytes()};
    it.expect_all_refused(foreign.remote(page_bytes));
}

PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, that_is_stale) {
    guarded it{by};
    const remote_memory stale = it.memory.remote(page_bytes);
    ASSERT_TRUE(it.link.far_reads(it.memory.remote(), it.memory.bytes()));
    it.memory.deregister();
    for (int successor = 0; successor < 3; ++successor) {
        it.expect_all_refused(stale);
        const target again{it.link.hca(), by, it.memory.bytes()};
        EXPECT_TRUE(it.link.far_reads(again.remote(), again.bytes()));
        it.expect_all_refused(stale);
    }
}

PROMISE_BY(every_way, promise2_no_byte_outside_the_key, of_a_receive) {
    const guarded it{by};
    const region read_only{it.link.pd(), it.all, 0};
    for (const auto& [piece, expected] :
         {std::pair{it.memory.piece(guarded::size - 8, small_bytes), IBV_WC_REM_OP_ERR},
          {it.memory.piece(-8, small_bytes), IBV_WC_REM_OP_ERR},
          {read_only.piece(2 * page_bytes, small_bytes), IBV_WC_REM_OP_ERR},
          {it.memory.piece(page_bytes, 0), IBV_WC_REM_INV_REQ_ERR}}) {
        it.link.near.end.qp.receive({piece});
        EXPECT_EQ(it.link.far_does(IBV_WR_SEND, small_bytes), expected);
        EXPECT_TRUE(holds_pattern(it.all, 1));
    }
}

PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, of_the_requester) {
    const guarded it{by};
    const region read_only{it.link.pd(), it.all, 0};
    const remote_memory theirs = offer(it.link.far, by);
    for (const auto& [opcode, piece] :
         {std::pair{IBV_WR_RDMA_WRITE, it.memory.piece(guarded::size - 8, 9)},
          {IBV_WR_RDMA_WRITE, it.memory.piece(-1, 8)},
          {IBV_WR_RDMA_READ, it.memory.piece(guarded::size - 8, 9)},
          {IBV_WR_RDMA_READ, read_only.piece(0, 8)}}) {
        it.link.near.end.qp.post({opcode, {piece}, theirs});
        EXPECT_TRUE(completes(it.link.near.end.cq, IBV_WC_LOC_PROT_ERR));
        EXPECT_TRUE(holds_pattern(it.all, 1));
        it.link.far([](station& self) { EXPECT_TRUE(all_zero(self.memory.value().bytes())); });
        connect(it.link.near, it.link.far);
    }
}

// /proc/self/mem would write there all the same.
PROMISE_BY(region_ways, promise2_no_byte_outside_the_key, that_the_owner_could_not_write) {
    const device hca;
    const byte_span bytes = memory_for(by, 4 * page_bytes);
    const auto error = [&](unsigned access) {
        return error_of(ibv_reg_mr(hca.pd(), bytes.data(), bytes.size(), access));
    };
    must(mprotect(&bytes[page_bytes], page_bytes, PROT_READ), "mprotect");
    EXPECT_EQ(error(full_access), EFAULT);
    EXPECT_EQ(error(IBV_ACCESS_REMOTE_READ), 0);
    must(mprotect(&bytes[page_bytes], page_bytes, PROT_NONE), "mprotect");
    EXPECT_EQ(error(IBV_ACCESS_REMOTE_READ), EFAULT);
    must(munmap(&bytes[page_bytes], page_bytes), "munmap");
    EXPECT_EQ(error(IBV_ACCESS_REMOTE_READ), EFAULT);
}

// "After deregistration returns, none inside it either."

constexpr std::byte secret{0xa5};

// The other process repeats one request until it fails. The owner deregisters meanwhile, and at
// once fills the memory with what must be neither overwritten nor read.
void expect_hammering_to_stop(way by, ibv_wr_opcode opcode, std::size_t size) {
    auto& done = shared_value<int>();
    const rig link;
    const byte_span bytes = memory_for(by, 64 * page_bytes);
    for (int round = 0; round < rounds(4); ++round) {
        std::ranges::fill(bytes, std::byte{});
        target memory{link.hca(), by, bytes};
        for (std::uint32_t n = 0; opcode == IBV_WR_SEND && n < station::depth; ++n) {
            link.near.end.qp.receive({memory.piece(0, size)});
        }
        done = 0;
        const auto last_status =
            link.far.start([=, done = &done, remote = memory.remote()](station& self) {
                std::ranges::fill(self.bytes(size), std::byte{});
                ibv_wc_status result = IBV_WC_SUCCESS;
                for (; result == IBV_WC_SUCCESS; ++*done) {
                    result = self.perform(opcode, size, remote);
                }
                EXPECT_TRUE(opcode != IBV_WR_RDMA_READ || all_zero(self.bytes(size)));
                return result;
            });
        ASSERT_TRUE(wait_until([&] { return done > round; }));
        const ibv_sge stale = memory.piece(0, size);
        memory.deregister();
        std::ranges::fill(bytes, secret);
        if (opcode == IBV_WR_SEND) {
            // It may have used up the others.
            while (link.near.end.cq.poll()) {
            }
            std::ignore = link.near.end.qp.try_receive({stale});
        }
        EXPECT_EQ(last_status(), opcode == IBV_WR_SEND ? IBV_WC_REM_OP_ERR : IBV_WC_REM_ACCESS_ERR);
        while (link.near.end.cq.poll()) {
        }
        EXPECT_TRUE(same_bytes(bytes, std::vector(bytes.size(), secret)));
        connect(link.near, link.far);
    }
}

PROMISE_BY(region_ways, promise2_no_byte_after_deregistration, while_a_peer_writes) {
    expect_hammering_to_stop(by, IBV_WR_RDMA_WRITE, 64 * page_bytes);
}

PROMISE_BY(region_ways, promise2_no_byte_after_deregistration, while_a_peer_reads) {
    expect_hammering_to_stop(by, IBV_WR_RDMA_READ, 64 * page_bytes);
}

PROMISE_BY(region_ways, promise2_no_byte_after_deregistration, while_a_peer_adds) {
    expect_hammering_to_stop(by, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
}

PROMISE_BY(every_way, promise2_no_byte_after_deregistration, while_a_peer_sends) {
    expect_hammering_to_stop(by, IBV_WR_SEND, small_bytes);
}

// Work that waits has been checked once already, but must not use the region when it goes on.
PROMISE_BY(region_ways, promise2_no_byte_after_deregistration, by_the_owners_waiting_send) {
    const rig link;
    target memory{link.hca(), by};
    link.near.end.qp.post({IBV_WR_SEND, {memory.whole()}});
    ASSERT_TRUE(stays_empty(link.near.end.cq));
    memory.deregister();
    std::ranges::fill(memory.bytes(), secret);
    link.far([](station& self) { self.end.qp.receive({self.end.memory.whole()}); });
    EXPECT_TRUE(completes(link.near.end.cq, IBV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(link.far_holds(std::vector<std::byte>(memory.bytes().size())));
}

// Wherever the peer stands, deregistration either waits for it or leaves it unable to go on. A
// second region keeps the pages adopted, so that a late store would still reach them.
void expect_stopped_peer_to_keep_out(way by, ibv_wr_opcode opcode) {
    auto& returned = shared_value<bool>();
    const remote_station owner;
    const remote_station requester;
    const remote_memory kept = offer(owner, by);
    at_each_step(6, [&](std::size_t steps) {
        connect(owner, requester);
        static std::optional<region> doomed; // in the owner
        const remote_memory remote = owner([=](station& self) {
            std::ranges::fill(self.memory.value().bytes(), std::byte{});
            doomed.emplace(self.hca.pd(), self.memory->bytes());
            for (int n = 0; opcode == IBV_WR_SEND && n < 2; ++n) {
                self.end.qp.receive({doomed->whole()});
            }
            return doomed->remote();
        });
        EXPECT_TRUE(steps != all_steps || (reached_by(remote.key, by) && reached_by(kept.key, by)));

        tracer debugger{requester.pid()};
        const auto finished = requester.start([=](station& self) {
            EXPECT_EQ(self.perform(opcode, small_bytes, remote), IBV_WC_SUCCESS);
            mark_next_post(self.hca.context());
            std::ignore = self.perform(opcode, small_bytes, remote);
            EXPECT_TRUE(all_zero(self.bytes(small_bytes)));
        });
        const std::size_t taken = debugger.stop_after(steps);
        returned = false;
        const auto deregistered = owner.start([returned = &returned](station& self) {
            doomed.reset();
            std::ranges::fill(self.memory.value().bytes(), secret);
            *returned = true;
        });
        std::ignore = wait_until([&] { return returned.load(); }, glance);
        debugger.release();
        finished();
        deregistered();
        owner([](station& self) {
            while (self.end.cq.poll()) {
            }
            const byte_span bytes = self.memory.value().bytes();
            EXPECT_TRUE(same_bytes(bytes, std::vector(bytes.size(), secret)));
        });
        return taken;
    });
}

PROMISE_BY(region_ways, promise2_no_byte_after_deregistration, at_each_step_of_a_write) {
    expect_stopped_peer_to_keep_out(by, IBV_WR_RDMA_WRITE);
}

PROMISE_BY(private_ways, promise2_no_byte_after_deregistration, at_each_step_of_a_read) {
    expect_stopped_peer_to_keep_out(by, IBV_WR_RDMA_READ);
}

constexpr std::array send_ways{way::adopted, way::ring};

PROMISE_BY(send_ways, promise2_no_byte_after_deregistration, at_each_step_of_a_send) {
    expect_stopped_peer_to_keep_out(by, IBV_WR_SEND);
}

// "When a region is unmapped its key must stop working."

void expect_key_to_stop(way by, byte_span bytes, const std::function<void(byte_span)>& unmap) {
    const rig link;
    target memory{link.hca(), by, bytes};
    ASSERT_TRUE(link.works(memory));
    const byte_span pages = whole_pages_around(bytes);
    unmap(pages);
    // Past the wrappers, as the allocator would. Only a wrapped `unmap` leaves something there.
    if (!is_mapped(pages.data())) {
        ASSERT_EQ(syscall(SYS_mmap, pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                  reinterpret_cast<long>(pages.data()));
    }
    fill(pages, 3);
    for (const std::size_t offset : {std::size_t{0}, page_bytes}) {
        for (const ibv_wr_opcode opcode : one_sided) {
            EXPECT_EQ(link.far_does(opcode, 8, memory.remote(offset), 4), IBV_WC_REM_ACCESS_ERR);
            EXPECT_TRUE(link.far_holds(pattern(8, 4)));
        }
        link.near.end.qp.receive({memory.piece(offset, small_bytes)});
        EXPECT_EQ(link.far_does(IBV_WR_SEND, small_bytes), IBV_WC_REM_OP_ERR);
    }
    EXPECT_EQ(status_of(memory.remote().key).way, "revoked");
    EXPECT_TRUE(holds_pattern(pages, 3));

    // The new memory can be registered, which does not revive the old key.
    const region successor{link.pd(), pages};
    EXPECT_EQ(link.far_does(IBV_WR_RDMA_WRITE, 8, memory.remote()), IBV_WC_REM_ACCESS_ERR);
    memory.deregister();
    EXPECT_TRUE(holds_pattern(pages, 3));
    EXPECT_TRUE(link.works(successor));
}

void expect_key_to_stop(way by, const std::function<void(byte_span)>& unmap) {
    expect_key_to_stop(by, memory_for(by, 4 * page_bytes), unmap);
}

PROMISE_BY(every_way, promise2_an_unmapped_key_stops_working, munmap) {
    expect_key_to_stop(by, [](byte_span pages) { munmap(pages.data(), pages.size()); });
}

PROMISE_BY(region_ways, promise2_an_unmapped_key_stops_working, mmap_fixed) {
    expect_key_to_stop(by, [](byte_span pages) {
        map_memory(pages.size(), MAP_PRIVATE | MAP_FIXED, -1, pages.data());
    });
}

PROMISE_BY(region_ways, promise2_an_unmapped_key_stops_working, mremap) {
    expect_key_to_stop(by, [](byte_span pages) {
        void* elsewhere = private_memory(pages.size()).data();
        EXPECT_EQ(mremap(pages.data(), pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                         elsewhere),
                  elsewhere);
    });
}

PROMISE(promise2_an_unmapped_key_stops_working, shmdt) {
    expect_key_to_stop(way::process_vm, system_v_memory(4 * page_bytes),
                       [](byte_span pages) { shmdt(pages.data()); });
}

// No wrapper sees these two, so they need userfaultfd's events.
PROMISE_BY(region_ways, promise2_an_unmapped_key_stops_working, raw_munmap) {
    open_userfaultfd();
    expect_key_to_stop(by,
                       [](byte_span pages) { syscall(SYS_munmap, pages.data(), pages.size()); });
}

PROMISE_BY(private_ways, promise2_an_unmapped_key_stops_working, free) {
    open_userfaultfd();
    const byte_span block = mapped_heap_block(64 * page_bytes);
    expect_key_to_stop(by, block, [&](byte_span) { heap_free(block); });
}

// News of one thread's unmapping must not revoke what another has registered there since.
PROMISE(promise2_an_unmapped_key_stops_working, and_no_other_key_does) {
    const device hca;
    const auto churn = [&](bool through_wrapper) {
        const endpoint end{hca};
        end.qp.connect(end.qp.address());
        for (int round = 0; round < rounds(150); ++round) {
            const byte_span bytes = private_memory(4 * page_bytes);
            const region memory{hca.pd(), bytes};
            end.qp.post({IBV_WR_RDMA_WRITE, {end.memory.piece(0, 8)}, memory.remote()});
            ASSERT_TRUE(completes(end.cq)) << "in round " << round;
            if (through_wrapper) {
                munmap(bytes.data(), bytes.size());
            } else {
                syscall(SYS_munmap, bytes.data(), bytes.size());
            }
        }
    };
    const std::array threads{std::jthread{churn, true}, std::jthread{churn, false},
                             std::jthread{churn, false}};
}

// "A write's last byte becomes visible after all its other bytes."

struct write_shape {
    std::size_t offset;
    std::array<std::size_t, 3> pieces;
    unsigned flags = 0;

    [[nodiscard]] std::size_t size() const { return std::reduce(pieces.begin(), pieces.end()); }
};

// Where the whole pages of a guarded region begin and end, and so its mapped window.
constexpr std::size_t window_start = (2 * page_bytes) - guarded::margin;
constexpr std::size_t window_end = window_start + (2 * page_bytes);

constexpr std::array shapes{
    write_shape{window_start, {2}},           write_shape{window_start + 1, {7}},
    write_shape{window_start + 60, {8}},      write_shape{window_start + 3, {33}, IBV_SEND_INLINE},
    write_shape{window_start, {64}},          write_shape{window_start + 5, {300}},
    write_shape{window_start, {1500}},        write_shape{window_start, {100, 1, 200}},
    write_shape{window_start, {100, 200, 1}}, write_shape{window_start, {100, 50, 0}},
    write_shape{window_start - 100, {101}},   write_shape{window_start - 100, {90, 200}},
    write_shape{window_end - 100, {101}},     write_shape{window_end - 100, {150, 50}},
};

// Writes bytes that all have this value.
auto start_write(const rig& link, const write_shape& shape, remote_memory remote, std::byte value,
                 bool traced) {
    return link.far.start([=](station& self) {
        std::ranges::fill(self.bytes(shape.size()), value);
        request write{.opcode = IBV_WR_RDMA_WRITE,
                      .remote = remote + shape.offset,
                      .flags = IBV_SEND_SIGNALED | shape.flags};
        for (const std::size_t length : shape.pieces) {
            write.pieces.push_back(self.end.memory.piece(0, length));
        }
        if (traced) {
            mark_next_post(self.hca.context());
        }
        self.end.qp.post(write);
        EXPECT_TRUE(completes(self.end.cq));
    });
}

// From the back, where a late byte is likeliest.
bool all_are(byte_span bytes, std::byte value) {
    return std::ranges::all_of(std::views::reverse(bytes),
                               [&](std::byte is) { return is == value; });
}

// The owner looks after every instruction of the writer, so no order of stores can hide.
PROMISE_BY(region_ways, promise3_the_last_byte_comes_last, at_every_instruction) {
    const guarded it{by};
    for (const write_shape& shape : shapes) {
        SCOPED_TRACE("shape " + std::to_string(&shape - shapes.data()));
        const byte_span bytes = it.memory.bytes(shape.offset, shape.size());
        start_write(it.link, shape, it.memory.remote(), std::byte{1}, false)();

        tracer debugger{it.link.far.pid()};
        const auto finished = start_write(it.link, shape, it.memory.remote(), secret, true);
        debugger.stop_after(0);
        while (bytes.back() != secret && debugger.step()) {
        }
        EXPECT_TRUE(all_are(bytes, secret));
        // A program that has seen the last byte may reuse the memory at once.
        std::ranges::fill(bytes, std::byte{});
        debugger.release();
        finished();
        EXPECT_TRUE(all_zero(bytes));
    }
}

// This also sees into the kernel's copies, and into the instructions that move many bytes.
PROMISE_BY(region_ways, promise3_the_last_byte_comes_last, for_an_owner_that_spins) {
    const rig link;
    const target memory{link.hca(), by, memory_for(by, station::memory_bytes).subspan(100)};
    for (const std::size_t size : {9UL, 200UL, 3000UL, 70'000UL, memory.bytes().size()}) {
        const write_shape shape{memory.bytes().size() - size, {size}};
        const byte_span bytes = memory.bytes().last(size);
        for (int round = 0; round < rounds(10); ++round) {
            const std::byte value = ~bytes.back();
            std::ranges::fill(bytes, ~value);
            const auto finished = start_write(link, shape, memory.remote(), value, false);
            EXPECT_TRUE(spin_until(bytes, value));
            EXPECT_TRUE(all_are(bytes, value)) << size << " bytes";
            finished();
        }
    }
}

} // namespace
} // namespace uhca::test
