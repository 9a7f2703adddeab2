// What the device says of itself, and that each limit it states can be reached but not passed.
#include "support/command.h"
#include "support/status.h"
#include "verbs/fixtures.h"

#include <endian.h>
#include <list>
#include <map>

namespace uhca::test {
namespace {

class hca_device : public loopback {};

TEST_F(hca_device, is_the_one_that_this_variant_asked_for) {
    EXPECT_STREQ(ibv_get_device_name(hca.context()->device), "mthca0");
    EXPECT_STREQ(std::getenv("UHCA_TEST_MODEL"), hca.chip() == hw::chip::tavor ? "tavor" : "arbel");
    EXPECT_STREQ(std::getenv("UHCA_TEST_PROVIDER"), hca.stock_provider() ? "stock" : "uhca");
}

TEST_F(hca_device, states_the_limits_of_the_real_card) {
    const ibv_device_attr stated = hca.attributes();
    const bool tavor = hca.chip() == hw::chip::tavor;
    EXPECT_EQ(stated.vendor_id, 0x02c9U);
    EXPECT_EQ(stated.vendor_part_id, tavor ? 23108U : 25218U);
    EXPECT_EQ(stated.max_qp_wr, tavor ? 65535 : 16384);
    EXPECT_EQ(stated.max_sge, tavor ? 59 : 27);
    EXPECT_EQ(stated.max_srq_sge, tavor ? 31 : 27);
    EXPECT_EQ(stated.max_pd, tavor ? 32768 : 32764);
    EXPECT_EQ(stated.max_qp, 64512);
    EXPECT_EQ(stated.max_cq, 65408);
    EXPECT_EQ(stated.max_cqe, 131071);
    EXPECT_EQ(stated.max_mr, 131056);
    EXPECT_EQ(stated.max_srq, 960);
    EXPECT_EQ(stated.max_qp_rd_atom, 4);
    EXPECT_EQ(stated.max_qp_init_rd_atom, 128);
    EXPECT_EQ(stated.atomic_cap, IBV_ATOMIC_HCA);
    EXPECT_EQ(stated.max_mcast_grp, 8192);
    EXPECT_EQ(stated.max_mcast_qp_attach, 56);
    EXPECT_EQ(stated.max_pkeys, 64);
}

// Each of these has a test in this suite.
TEST_F(hca_device, advertises_only_capabilities_that_it_has) {
    EXPECT_EQ(hca.attributes().device_cap_flags,
              IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR | IBV_DEVICE_CHANGE_PHY_PORT |
                  IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_PORT_ACTIVE_EVENT |
                  IBV_DEVICE_UD_AV_PORT_ENFORCE | IBV_DEVICE_SYS_IMAGE_GUID |
                  IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_WINDOW);
}

TEST_F(hca_device, has_one_guid_in_sysfs_and_in_its_attributes) {
    EXPECT_NE(hca.attributes().node_guid, 0U);
    EXPECT_NE(hca.attributes().sys_image_guid, 0U);
    EXPECT_EQ(hca.attributes().node_guid, ibv_get_device_guid(hca.context()->device));
}

TEST_F(hca_device, has_two_active_infiniband_ports) {
    ASSERT_EQ(hca.attributes().phys_port_cnt, 2);
    for (std::uint8_t number = 1; number <= 2; ++number) {
        const ibv_port_attr port = hca.port(number);
        EXPECT_EQ(port.state, IBV_PORT_ACTIVE);
        EXPECT_EQ(port.link_layer, IBV_LINK_LAYER_INFINIBAND);
        EXPECT_EQ(port.active_mtu, IBV_MTU_2048);
        EXPECT_EQ(port.max_mtu, IBV_MTU_2048);
        EXPECT_EQ(port.max_msg_sz, 1U << 31);
        EXPECT_NE(port.lid, 0);
        EXPECT_EQ(be64toh(hca.gid(number).global.subnet_prefix), 0xfe80ULL << 48);
    }
    EXPECT_NE(hca.lid(1), hca.lid(2));
    EXPECT_NE(hca.gid(1).global.interface_id, hca.gid(2).global.interface_id);
}

TEST_F(hca_device, has_no_other_port) {
    ibv_port_attr port{};
    EXPECT_EQ(ibv_query_port(hca.context(), 0, &port), EINVAL);
    EXPECT_EQ(ibv_query_port(hca.context(), 3, &port), EINVAL);
}

TEST_F(hca_device, has_key_and_gid_tables_as_long_as_it_says) {
    const ibv_port_attr port = hca.port();
    __be16 pkey = 0;
    EXPECT_EQ(ibv_query_pkey(hca.context(), 1, 0, &pkey), 0);
    EXPECT_EQ(pkey, 0xffff);
    EXPECT_EQ(ibv_query_pkey(hca.context(), 1, port.pkey_tbl_len - 1, &pkey), 0);
    EXPECT_EQ(pkey, 0);
    EXPECT_EQ(ibv_query_pkey(hca.context(), 1, port.pkey_tbl_len, &pkey), -1);
    ibv_gid gid{};
    EXPECT_EQ(ibv_query_gid(hca.context(), 1, port.gid_tbl_len - 1, &gid), 0);
    EXPECT_EQ(ibv_query_gid(hca.context(), 1, port.gid_tbl_len, &gid), -1);
}

TEST_F(hca_device, refuses_what_it_does_not_advertise_as_unsupported) {
    const auto unsupported = [](const void* created) {
        return created == nullptr && errno == EOPNOTSUPP;
    };
    ibv_xrcd_init_attr xrc{.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                           .fd = -1};
    EXPECT_TRUE(unsupported(ibv_open_xrcd(hca.context(), &xrc)));
    ibv_alloc_dm_attr device_memory{.length = 64};
    EXPECT_TRUE(unsupported(ibv_alloc_dm(hca.context(), &device_memory)));
    ibv_wq_init_attr work_queue{.max_wr = 1, .max_sge = 1, .pd = hca.pd(), .cq = sender.cq.get()};
    EXPECT_TRUE(unsupported(ibv_create_wq(hca.context(), &work_queue)));
    EXPECT_TRUE(unsupported(ibv_alloc_null_mr(hca.pd())));
    EXPECT_TRUE(unsupported(ibv_alloc_mw(hca.pd(), IBV_MW_TYPE_2)));
    EXPECT_TRUE(unsupported(ibv_reg_mr(hca.pd(), sender.memory.bytes().data(), page_bytes,
                                       unsigned{IBV_ACCESS_ON_DEMAND})));
    ibv_ece options{};
    EXPECT_EQ(ibv_query_ece(sender.qp.get(), &options), EOPNOTSUPP);
}

TEST_F(hca_device, keeps_a_pd_that_is_in_use) {
    const owned<ibv_pd> pd = own(ibv_alloc_pd(hca.context()));
    {
        const buffer memory{pd.get(), page_bytes};
        EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
    }
    {
        const queue_pair qp{pd.get(), sender.cq.get(), sender.cq.get()};
        EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
    }
    {
        const shared_receive_queue srq{pd.get()};
        EXPECT_EQ(ibv_dealloc_pd(pd.get()), EBUSY);
    }
}

TEST_F(hca_device, refuses_objects_of_another_context) {
    const device other;
    // So that the foreign handle names nothing here, since the kernel sees only handles.
    std::vector<completion_queue> foreign;
    foreign.reserve(32);
    while (foreign.size() < foreign.capacity()) {
        foreign.emplace_back(other, 1);
    }
    ibv_qp_init_attr wanted{.send_cq = foreign.back().get(),
                            .recv_cq = foreign.back().get(),
                            .cap = qp_options{}.capacity,
                            .qp_type = IBV_QPT_RC};
    EXPECT_EQ(error_of(ibv_create_qp(hca.pd(), &wanted)), EINVAL);
}

class limit : public loopback {
protected:
    int error_of_qp(const ibv_qp_cap& capacity, ibv_qp_type type = IBV_QPT_RC) {
        ibv_qp_init_attr wanted{.send_cq = sender.cq.get(),
                                .recv_cq = sender.cq.get(),
                                .cap = capacity,
                                .qp_type = type};
        return error_of(ibv_create_qp(hca.pd(), &wanted));
    }

    int error_of_srq(std::uint32_t depth, std::uint32_t sges) {
        ibv_srq_init_attr wanted{.attr = {.max_wr = depth, .max_sge = sges}};
        return error_of(ibv_create_srq(hca.pd(), &wanted));
    }

    // The first `count` bytes, each as a piece of its own.
    static std::vector<ibv_sge> single_bytes(const region& memory, std::uint32_t count) {
        std::vector<ibv_sge> pieces;
        pieces.reserve(count);
        for (std::uint32_t each = 0; each < count; ++each) {
            pieces.push_back(memory.piece(each, 1));
        }
        return pieces;
    }

    void expect_arrival(std::size_t length, std::size_t offset = 0) {
        EXPECT_TRUE(completes(sender.cq));
        EXPECT_EQ(receiver.cq.next().byte_len, offset + length);
        EXPECT_TRUE(
            same_bytes(receiver.memory.bytes(offset, length), sender.memory.bytes(0, length)));
    }

    void SetUp() override { fill(sender.memory.bytes(), 1); }

    const ibv_device_attr stated = hca.attributes();
};

TEST_F(limit, on_queue_depth) {
    const auto depth = static_cast<std::uint32_t>(stated.max_qp_wr);
    EXPECT_EQ(error_of_qp({depth + 1, 1, 1, 1, 0}), EINVAL);
    EXPECT_EQ(error_of_qp({1, depth + 1, 1, 1, 0}), EINVAL);

    link({.capacity = {depth, depth, 1, 1, 0}});
    // The sends first, so that both queues are full at once.
    post_all(sender.qp, numbered(depth, request{}));
    post_all(receiver.qp, numbered(depth, receive_request{}));
    EXPECT_TRUE(complete_in_order(sender.cq, depth));
    EXPECT_TRUE(complete_in_order(receiver.cq, depth));
}

TEST_F(limit, on_pieces) {
    const auto sges = static_cast<std::uint32_t>(stated.max_sge);
    EXPECT_EQ(error_of_qp({1, 1, sges + 1, 1, 0}), EINVAL);
    EXPECT_EQ(error_of_qp({1, 1, 1, sges + 1, 0}), EINVAL);

    for (const ibv_qp_type type : all_types) {
        link({.type = type, .capacity = {4, 4, sges, sges, 0}});
        fill(sender.memory.bytes(), type);
        const std::uint32_t header = type == IBV_QPT_UD ? grh_bytes : 0;
        std::vector<ibv_sge> scatter = single_bytes(receiver.memory, sges);
        scatter.back().length += header;
        receiver.qp.receive(scatter);
        request work = to_receiver(IBV_WR_SEND);
        work.pieces = single_bytes(sender.memory, sges);
        sender.qp.post(work);
        expect_arrival(sges, header);
    }
}

TEST_F(limit, on_pieces_of_a_read) {
    const auto sges = static_cast<std::uint32_t>(std::max(stated.max_sge_rd, 1));
    link({.capacity = {4, 4, sges, 1, 0}});
    fill(receiver.memory.bytes(), 2);
    sender.qp.post({IBV_WR_RDMA_READ, single_bytes(sender.memory, sges), receiver.memory.remote()});
    EXPECT_TRUE(completes(sender.cq));
    EXPECT_TRUE(holds_pattern(sender.memory.bytes(0, sges), 2));
}

TEST_F(limit, on_inline_data) {
    for (const ibv_qp_type type : all_types) {
        const bool datagram = type == IBV_QPT_UD;
        const std::uint32_t most =
            (hca.chip() == hw::chip::tavor ? 972 : 460) - (datagram ? 32 : 0);
        EXPECT_EQ(error_of_qp({1, 1, 1, 1, most + 1}, type), EINVAL);

        link({.type = type, .capacity = {4, 4, 1, 1, most}});
        fill(sender.memory.bytes(), type);
        receiver.qp.receive({receiver.memory.whole()});
        request work = to_receiver(IBV_WR_SEND, most);
        work.flags |= IBV_SEND_INLINE;
        sender.qp.post(work);
        expect_arrival(most, datagram ? grh_bytes : 0);
    }
}

TEST_F(limit, on_completions) {
    EXPECT_EQ(error_of(ibv_create_cq(hca.context(), stated.max_cqe + 1, nullptr, nullptr, 0)),
              EINVAL);

    const completion_queue cq{hca, stated.max_cqe};
    std::vector<queue_pair> qps;
    std::uint32_t produced = 0;
    while (const std::uint32_t count = std::min(stated.max_cqe - produced, 16384U)) {
        const queue_pair& qp = qps.emplace_back(hca.pd(), cq.get(), cq.get(), with_depth(count, 0));
        qp.connect(qp.address());
        post_all(qp, numbered(count, request{.opcode = IBV_WR_RDMA_WRITE}));
        produced += count;
    }
    // On the packet path the QPs take turns.
    std::map<std::uint32_t, std::uint64_t> next_ids;
    while (produced-- != 0) {
        const ibv_wc done = cq.next();
        ASSERT_EQ(done.status, IBV_WC_SUCCESS);
        ASSERT_EQ(done.wr_id, next_ids[done.qp_num]++);
    }
    EXPECT_TRUE(raises_nothing(hca));
}

TEST_F(limit, on_srq_depth) {
    const auto depth = static_cast<std::uint32_t>(stated.max_srq_wr);
    EXPECT_EQ(error_of_srq(depth + 1, 1), EINVAL);
    const shared_receive_queue srq{hca.pd(), depth, 1};
    EXPECT_EQ(srq.try_receive(numbered(depth, receive_request{})), (posted{0, depth}));
}

TEST_F(limit, on_srq_pieces) {
    const auto sges = static_cast<std::uint32_t>(stated.max_srq_sge);
    EXPECT_EQ(error_of_srq(1, sges + 1), EINVAL);

    const shared_receive_queue srq{hca.pd(), 1, sges};
    const queue_pair qp{hca.pd(), receiver.cq.get(), receiver.cq.get(), {.srq = srq.get()}};
    connect(sender.qp, qp);
    srq.receive(single_bytes(receiver.memory, sges));
    sender.qp.post(to_receiver(IBV_WR_SEND, sges));
    expect_arrival(sges);
}

TEST_F(limit, on_outstanding_reads) {
    const auto responder = static_cast<std::uint8_t>(stated.max_qp_rd_atom);
    const auto initiator = static_cast<std::uint8_t>(stated.max_qp_init_rd_atom);
    const queue_pair& qp = sender.qp;
    qp.connect({}, {}, IBV_QPS_INIT);
    link_options path{.responder_reads = responder, .initiator_reads = initiator};
    const link_options over{.responder_reads = static_cast<std::uint8_t>(responder + 1),
                            .initiator_reads = static_cast<std::uint8_t>(initiator + 1)};
    for (const ibv_qp_state next : {IBV_QPS_RTR, IBV_QPS_RTS}) {
        EXPECT_EQ(qp.try_modify(qp.step_to(next, qp.address(), over)), EINVAL);
        EXPECT_EQ(qp.try_modify(qp.step_to(next, qp.address(), path)), 0);
    }
    EXPECT_EQ(qp.query().max_dest_rd_atomic, responder);
    EXPECT_EQ(qp.query().max_rd_atomic, initiator);
}

TEST_F(limit, far_exceeded_is_refused_without_overflow) {
    SKIP_IF_STOCK(hca, checks_no_size);
    for (const std::uint32_t huge : {0x10000000U, 0x80000000U, 0xffffffffU}) {
        for (const ibv_qp_cap& capacity :
             {ibv_qp_cap{huge, 1, 1, 1, 0}, ibv_qp_cap{1, huge, 1, 1, 0},
              ibv_qp_cap{1, 1, huge, 1, 0}, ibv_qp_cap{1, 1, 1, huge, 0},
              ibv_qp_cap{1, 1, 1, 1, huge}}) {
            EXPECT_EQ(error_of_qp(capacity), EINVAL);
        }
        EXPECT_EQ(error_of_srq(huge, 1), EINVAL);
        EXPECT_EQ(error_of_srq(1, huge), EINVAL);
        const auto entries = static_cast<int>(huge);
        EXPECT_EQ(error_of(ibv_create_cq(hca.context(), entries, nullptr, nullptr, 0)), EINVAL);
        EXPECT_EQ(ibv_resize_cq(sender.cq.get(), entries), EINVAL);
    }
}

TEST_F(limit, on_message_size) {
    SKIP_IF_STOCK(hca, passes_lengths_through);
    SKIP_UNLESS_LONG_RUN();
    const std::size_t size = hca.port().max_msg_sz;
    const buffer source{hca.pd(), size, 0};
    const buffer destination{hca.pd(), size};
    fill(source.bytes(size - page_bytes, page_bytes), 1);
    link();
    receiver.qp.receive({destination.whole()});
    sender.qp.post({.pieces = {source.whole()}});
    EXPECT_TRUE(completes(sender.cq));
    EXPECT_EQ(receiver.cq.next().byte_len, size);
    EXPECT_TRUE(holds_pattern(destination.bytes(size - page_bytes, page_bytes), 1));
}

// Fills one of a host's tables. That takes several processes, since each has only so many doorbell
// records and mappings. Providers take entries too, so the fabric's status does the counting.
class table_limit : public testing::Test {
protected:
    // Makes one more object and never frees it. Returns 0 or errno.
    using maker = std::function<int(const device&, const endpoint&)>;
    using counter = std::function<std::size_t(const context_status&)>;

    static int result_of(const void* created) { return created == nullptr ? errno : 0; }

    static void expect_to_fill(int advertised, const maker& make, const counter& count) {
        const std::string host =
            add_host(testing::UnitTest::GetInstance()->current_test_info()->name(),
                     {"--model", device{}.chip() == hw::chip::tavor ? "tavor" : "arbel"});
        const auto take_a_share = [&](const channel& parent) {
            const device hca;
            const endpoint end{hca};
            int error = 0;
            for (int made = 0; made < 9001 && error == 0; ++made) {
                error = make(hca, end);
            }
            parent.send(error);
            parent.await(20 * patience); // killed instead
        };
        std::list<peer> takers;
        int error = 0;
        while (error == 0 && takers.size() < 20) {
            error = takers.emplace_back(take_a_share, host).receive<int>(4 * patience);
        }
        EXPECT_EQ(error, ENOMEM);

        std::size_t in_use = 0;
        for (const process_status& process : status().processes) {
            for (const context_status& context : process.contexts) {
                in_use += context.host == host ? count(context) : 0;
            }
        }
        EXPECT_EQ(in_use, advertised);
    }

    const ibv_device_attr stated = device{}.attributes();
};

TEST_F(table_limit, srqs) {
    const auto make = [](const device& hca, const endpoint&) {
        ibv_srq_init_attr wanted{.attr = {.max_wr = 1, .max_sge = 1}};
        return result_of(ibv_create_srq(hca.pd(), &wanted));
    };
    expect_to_fill(stated.max_srq, make, &context_status::srqs);
}

TEST_F(table_limit, pds) {
    SKIP_UNLESS_LONG_RUN();
    const auto make = [](const device& hca, const endpoint&) {
        return result_of(ibv_alloc_pd(hca.context()));
    };
    // The PD that a provider takes for itself does not count against the program.
    expect_to_fill(stated.max_pd, make,
                   [](const context_status& context) { return context.pds - 1; });
}

TEST_F(table_limit, cqs) {
    SKIP_UNLESS_LONG_RUN();
    const auto make = [](const device& hca, const endpoint&) {
        return result_of(ibv_create_cq(hca.context(), 1, nullptr, nullptr, 0));
    };
    expect_to_fill(stated.max_cq, make, &context_status::cqs);
}

TEST_F(table_limit, qps) {
    SKIP_UNLESS_LONG_RUN();
    const auto make = [](const device& hca, const endpoint& end) {
        ibv_qp_init_attr wanted{.send_cq = end.cq.get(),
                                .recv_cq = end.cq.get(),
                                .cap = {1, 1, 1, 1, 0},
                                .qp_type = IBV_QPT_RC};
        return result_of(ibv_create_qp(hca.pd(), &wanted));
    };
    expect_to_fill(stated.max_qp, make,
                   [](const context_status& context) { return context.qps.size(); });
}

TEST_F(table_limit, regions) {
    SKIP_UNLESS_LONG_RUN();
    const auto make = [](const device& hca, const endpoint& end) {
        return result_of(ibv_reg_mr(hca.pd(), end.memory.bytes().data(), 64, 0));
    };
    expect_to_fill(stated.max_mr, make,
                   [](const context_status& context) { return context.regions.size(); });
}

} // namespace
} // namespace uhca::test
