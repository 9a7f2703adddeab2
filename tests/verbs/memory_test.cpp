// Memory regions and windows.
#include "support/status.h"
#include "verbs/fixtures.h"

#include <set>
#include <sys/mman.h>
#include <unistd.h>

namespace uhca::test {
namespace {

class registration : public loopback {
protected:
    void SetUp() override { link(); }

    int error_of_registering(void* start, std::size_t length, unsigned access) {
        return error_of(ibv_reg_mr(hca.pd(), start, length, access));
    }

    // The status of one request. The link is made anew if it breaks.
    ibv_wc_status status_of(const request& work) {
        sender.qp.post(work);
        const ibv_wc_status status = sender.cq.next().status;
        if (status != IBV_WC_SUCCESS) {
            for (const endpoint* end : {&sender, &receiver}) {
                end->qp.move_to(IBV_QPS_RESET);
            }
            connect(sender.qp, receiver.qp);
        }
        return status;
    }

    ibv_wc_status access(ibv_wr_opcode opcode, const remote_memory& remote,
                         std::size_t length = 8) {
        return status_of({opcode, {sender.memory.piece(0, length)}, remote});
    }

    // A write to `remote` lands in `place`.
    verdict leads_to(const remote_memory& remote, std::span<const std::byte> place) {
        fill(sender.memory.bytes(), ++_writes);
        const ibv_wc_status status = access(IBV_WR_RDMA_WRITE, remote, place.size());
        return status == IBV_WC_SUCCESS ? holds_pattern(place, _writes)
                                        : testing::AssertionFailure() << ibv_wc_status_str(status);
    }

    bool refused(ibv_wr_opcode opcode, const remote_memory& remote, std::size_t length = 8) {
        return access(opcode, remote, length) == IBV_WC_REM_ACCESS_ERR;
    }

    pages mapping{4 * page_bytes};
    std::span<std::byte> bytes = mapping.span();
    owned<ibv_pd> other_pd = own(ibv_alloc_pd(hca.context()));

private:
    std::uint64_t _writes = 0;
};

TEST_F(registration, gives_keys_in_the_format_of_its_chip) {
    // Read with the other chip's format, this many keys would share entries of the table.
    std::vector<region> regions;
    std::set<std::uint32_t> entries;
    for (int each = 0; each < 600; ++each) {
        const ibv_mr* mr = regions.emplace_back(hca.pd(), bytes.first(8)).get();
        EXPECT_EQ(mr->lkey, mr->rkey);
        EXPECT_NE(mr->lkey, 0x100U) << "that key ends a scatter list";
        entries.insert((hca.chip() == hw::chip::arbel ? mr->lkey >> 8 : mr->lkey) % (1U << 17));
    }
    EXPECT_EQ(entries.size(), regions.size());
}

TEST_F(registration, does_not_soon_give_a_key_again) {
    std::set<std::uint32_t> keys;
    for (int each = 0; each < 100; ++each) {
        EXPECT_TRUE(keys.insert(region{hca.pd(), bytes.first(8)}.get()->rkey).second);
    }
}

TEST_F(registration, needs_local_write_for_remote_write_and_atomics) {
    EXPECT_EQ(error_of_registering(bytes.data(), 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
    EXPECT_EQ(error_of_registering(bytes.data(), 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
    EXPECT_EQ(error_of_registering(bytes.data(), 8, IBV_ACCESS_REMOTE_READ), 0);
}

TEST_F(registration, refuses_unknown_flags_and_ignores_optional_ones) {
    EXPECT_EQ(error_of_registering(bytes.data(), 8, 1U << 15), EINVAL);
    EXPECT_EQ(error_of_registering(bytes.data(), 8, IBV_ACCESS_RELAXED_ORDERING), 0);
}

TEST_F(registration, refuses_an_empty_or_wrapping_range) {
    EXPECT_EQ(error_of_registering(bytes.data(), 0, full_access), EINVAL);
    EXPECT_EQ(error_of_registering(bytes.data(), SIZE_MAX, full_access), EINVAL);
}

TEST_F(registration, refuses_memory_that_is_not_all_there) {
    EXPECT_EQ(error_of_registering(nullptr, page_bytes, 0), EFAULT);
    ASSERT_EQ(mprotect(&bytes[page_bytes], page_bytes, PROT_NONE), 0);
    EXPECT_EQ(error_of_registering(bytes.data(), bytes.size(), 0), EFAULT);
    EXPECT_EQ(error_of_registering(bytes.data(), page_bytes + 1, 0), EFAULT);
    EXPECT_EQ(error_of_registering(bytes.data(), page_bytes, 0), 0);
}

TEST_F(registration, of_read_only_memory_is_for_reading_only) {
    fill(bytes, 1);
    ASSERT_EQ(mprotect(bytes.data(), bytes.size(), PROT_READ), 0);
    EXPECT_EQ(error_of_registering(bytes.data(), bytes.size(), IBV_ACCESS_LOCAL_WRITE), EFAULT);
    const region readable{hca.pd(), bytes, IBV_ACCESS_REMOTE_READ};
    EXPECT_EQ(access(IBV_WR_RDMA_READ, readable.remote(), bytes.size()), IBV_WC_SUCCESS);
    EXPECT_TRUE(holds_pattern(sender.memory.bytes(0, bytes.size()), 1));
}

TEST_F(registration, keeps_the_rights_of_overlapping_regions_apart) {
    const region readable{hca.pd(), bytes, IBV_ACCESS_REMOTE_READ};
    region writable{hca.pd(), bytes.subspan(100, 2 * page_bytes)};
    EXPECT_TRUE(leads_to(writable.remote(), writable.bytes()));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, readable.remote(100)));
    writable.deregister();
    EXPECT_EQ(access(IBV_WR_RDMA_READ, readable.remote(), bytes.size()), IBV_WC_SUCCESS);
    EXPECT_TRUE(same_bytes(sender.memory.bytes(0, bytes.size()), bytes));
}

TEST_F(registration, in_another_pd_is_out_of_reach) {
    const region foreign{other_pd.get(), bytes};
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, foreign.remote()));
    EXPECT_EQ(status_of({IBV_WR_RDMA_WRITE, {foreign.piece(0, 8)}, receiver.memory.remote()}),
              IBV_WC_LOC_PROT_ERR);
}

TEST_F(registration, ends_for_a_key_that_has_just_been_used) {
    region brief{hca.pd(), bytes};
    const request from_it{IBV_WR_RDMA_WRITE, {brief.piece(0, 8)}, receiver.memory.remote()};
    const remote_memory to_it = brief.remote();
    EXPECT_EQ(status_of(from_it), IBV_WC_SUCCESS);
    EXPECT_TRUE(leads_to(to_it, bytes));
    brief.deregister();
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, to_it));
    EXPECT_EQ(status_of(from_it), IBV_WC_LOC_PROT_ERR);
}

TEST_F(registration, at_an_io_address_answers_to_that_address_only) {
    const std::span<std::byte> part = bytes.subspan(104, 2 * page_bytes);
    for (const std::uint64_t io_address : {0x68ULL, 0xfedcba9876543068ULL}) {
        const owned<ibv_mr> mr =
            own(ibv_reg_mr_iova(hca.pd(), part.data(), part.size(), io_address, full_access));
        const remote_memory start{io_address, mr->rkey};
        EXPECT_TRUE(leads_to(start + 10, part.subspan(10)));
        EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, start + (part.size() - 7)));
        EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, {io_address - 1, mr->rkey}));
        EXPECT_TRUE(
            refused(IBV_WR_RDMA_WRITE, {reinterpret_cast<std::uintptr_t>(part.data()), mr->rkey}));

        EXPECT_EQ(
            status_of(
                {IBV_WR_RDMA_WRITE, {{io_address + 20, 50, mr->lkey}}, receiver.memory.remote()}),
            IBV_WC_SUCCESS);
        EXPECT_TRUE(same_bytes(receiver.memory.bytes(0, 50), part.subspan(20, 50)));
    }
}

TEST_F(registration, at_an_io_address_keeps_the_offset_in_the_page) {
    EXPECT_EQ(error_of(ibv_reg_mr_iova(hca.pd(), bytes.data(), 100, 0x1008, full_access)), EINVAL);
}

class reregistration : public registration {
protected:
    void SetUp() override {
        SKIP_IF_STOCK(hca, lacks_reregistration);
        registration::SetUp();
        ASSERT_TRUE(leads_to(before, first.bytes()));
    }

    region first{hca.pd(), bytes.first(page_bytes)};
    const remote_memory before = first.remote();
};

TEST_F(reregistration, moves_a_region_and_keeps_its_key) {
    const std::span<std::byte> moved = bytes.subspan(page_bytes + 8, 2 * page_bytes);
    ASSERT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, moved.data(),
                           moved.size(), 0),
              0);
    EXPECT_EQ(first.get()->rkey, before.key);
    EXPECT_TRUE(leads_to(before + page_bytes + 8, moved));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, before));
}

TEST_F(reregistration, changes_rights) {
    ASSERT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                           IBV_ACCESS_REMOTE_READ),
              0);
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, before));
    EXPECT_EQ(access(IBV_WR_RDMA_READ, before), IBV_WC_SUCCESS);
    ASSERT_EQ(
        ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, full_access), 0);
    EXPECT_TRUE(leads_to(before, first.bytes()));
}

TEST_F(reregistration, changes_the_pd) {
    ASSERT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_PD, other_pd.get(), nullptr, 0, 0), 0);
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, before));
    EXPECT_EQ(ibv_dealloc_pd(other_pd.get()), EBUSY);
    ASSERT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_PD, hca.pd(), nullptr, 0, 0), 0);
    EXPECT_TRUE(leads_to(before, first.bytes()));
}

TEST_F(reregistration, makes_the_checks_of_a_registration) {
    EXPECT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                           IBV_ACCESS_REMOTE_WRITE),
              IBV_REREG_MR_ERR_CMD);
    EXPECT_EQ(errno, EINVAL);

    const std::span<std::byte> last = bytes.last(page_bytes);
    ASSERT_EQ(mprotect(last.data(), last.size(), PROT_READ), 0);
    EXPECT_EQ(ibv_rereg_mr(first.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, last.data(),
                           last.size(), 0),
              IBV_REREG_MR_ERR_CMD);
    EXPECT_EQ(errno, EFAULT);

    const region read_only{hca.pd(), last, 0};
    EXPECT_EQ(
        ibv_rereg_mr(read_only.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, full_access),
        IBV_REREG_MR_ERR_CMD);
    EXPECT_EQ(errno, EFAULT);
}

class window : public registration {
protected:
    void SetUp() override {
        SKIP_IF_STOCK(hca, lacks_windows);
        registration::SetUp();
        mw = own(ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_1));
    }

    int post_bind(const queue_pair& qp, const region& to, std::size_t offset, std::size_t length,
                  unsigned rights) {
        ibv_mw_bind order{.wr_id = 5,
                          .send_flags = IBV_SEND_SIGNALED,
                          .bind_info = {to.get(), to.remote(offset).address, length, rights}};
        return ibv_bind_mw(qp.get(), mw.get(), &order);
    }

    remote_memory bind(std::size_t offset, std::size_t length, unsigned rights = remote_access) {
        must(post_bind(receiver.qp, base, offset, length, rights), "ibv_bind_mw");
        const ibv_wc done = receiver.cq.next();
        EXPECT_EQ(done.status, IBV_WC_SUCCESS);
        EXPECT_EQ(done.opcode, IBV_WC_BIND_MW);
        EXPECT_EQ(done.wr_id, 5U);
        return {base.remote(offset).address, mw->rkey};
    }

    void expect_bind_error(const region& to, std::size_t offset, std::size_t length) {
        link();
        ASSERT_EQ(post_bind(receiver.qp, to, offset, length, remote_access), 0);
        EXPECT_TRUE(completes(receiver.cq, IBV_WC_MW_BIND_ERR, 5));
        EXPECT_EQ(receiver.qp.state(), IBV_QPS_ERR);
    }

    region base{hca.pd(), bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND};
    owned<ibv_mw> mw;
};

// Windows share a table with regions, of which the fixture and its queues have a few.
TEST_F(window, can_fill_the_key_table) {
    SKIP_UNLESS_LONG_RUN();
    std::vector<owned<ibv_mw>> windows;
    windows.push_back(std::move(mw));
    while (ibv_mw* another = ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_1)) {
        windows.emplace_back(another);
    }
    EXPECT_EQ(errno, ENOMEM);
    const fabric_status fabric = status();
    ASSERT_NE(fabric.process(getpid()), nullptr);
    EXPECT_EQ(windows.size() + fabric.process(getpid())->contexts.at(0).regions.size(),
              hca.attributes().max_mw);
}

TEST_F(window, opens_nothing_until_it_is_bound) {
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, {base.remote().address, mw->rkey}));
}

TEST_F(window, opens_its_range_and_no_more) {
    const remote_memory view = bind(104, 5000);
    EXPECT_TRUE(leads_to(view, bytes.subspan(104, 5000)));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, view + 4993));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, {view.address - 1, view.key}));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, base.remote(104)));
}

TEST_F(window, grants_its_own_rights) {
    const std::array<std::pair<unsigned, ibv_wr_opcode>, 3> rights{
        {{IBV_ACCESS_REMOTE_READ, IBV_WR_RDMA_READ},
         {IBV_ACCESS_REMOTE_WRITE, IBV_WR_RDMA_WRITE},
         {IBV_ACCESS_REMOTE_ATOMIC, IBV_WR_ATOMIC_FETCH_AND_ADD}}};
    for (const auto& [granted, ignored] : rights) {
        const remote_memory view = bind(0, 64, granted);
        for (const auto& [needed, opcode] : rights) {
            EXPECT_EQ(access(opcode, view),
                      needed == granted ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
        }
    }
}

TEST_F(window, has_no_local_key) {
    const remote_memory view = bind(0, 64);
    EXPECT_EQ(
        status_of({IBV_WR_RDMA_WRITE, {{view.address, 8, view.key}}, receiver.memory.remote()}),
        IBV_WC_LOC_PROT_ERR);
}

TEST_F(window, bound_again_forgets_its_old_key) {
    remote_memory view = bind(0, 64);
    for (int round = 0; round < 300; ++round) { // more than the 256 values of a key's low byte
        ASSERT_TRUE(leads_to(view, bytes.first(64)));
        const remote_memory old = std::exchange(view, bind(0, 64));
        ASSERT_NE(view.key, old.key);
        if (round % 100 == 0) {
            EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, old));
        }
    }
}

TEST_F(window, bound_to_nothing_is_closed) {
    const remote_memory view = bind(0, 64);
    EXPECT_TRUE(leads_to(view, bytes.first(64)));
    const remote_memory closed = bind(0, 0);
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, view));
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, closed));
    base.deregister();
}

TEST_F(window, deallocated_is_closed) {
    const remote_memory view = bind(0, 64);
    EXPECT_TRUE(leads_to(view, bytes.first(64)));
    mw.reset();
    EXPECT_TRUE(refused(IBV_WR_RDMA_WRITE, view));
}

TEST_F(window, keeps_its_region_and_its_pd_busy) {
    const remote_memory view = bind(0, 64);
    ASSERT_EQ(ibv_dereg_mr(base.get()), EBUSY);
    EXPECT_TRUE(leads_to(view, bytes.first(64)));
    mw = own(ibv_alloc_mw(other_pd.get(), IBV_MW_TYPE_1));
    EXPECT_EQ(ibv_dealloc_pd(other_pd.get()), EBUSY);
}

TEST_F(window, is_bound_in_its_turn_among_the_sends) {
    receiver.qp.post({.id = 4}); // waits for a receive
    ASSERT_EQ(post_bind(receiver.qp, base, 0, 64, remote_access), 0);
    EXPECT_TRUE(stays_empty(receiver.cq));
    sender.qp.receive({});
    EXPECT_TRUE(complete_in_order(receiver.cq, 2, IBV_WC_SUCCESS, 4));
}

TEST_F(window, cannot_exceed_its_region) {
    expect_bind_error(base, bytes.size() - 63, 64);
    expect_bind_error(base, -1, 64);
    expect_bind_error(region{hca.pd(), bytes, full_access}, 0, 64);
    expect_bind_error(region{hca.pd(), bytes, IBV_ACCESS_MW_BIND}, 0, 64);
}

TEST_F(window, cannot_be_bound_by_a_datagram_qp) {
    link({.type = IBV_QPT_UD});
    EXPECT_EQ(post_bind(receiver.qp, base, 0, 64, remote_access), EINVAL);
}

} // namespace
} // namespace uhca::test
