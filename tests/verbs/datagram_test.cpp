// UD QPs: addresses, routing headers, keys and multicast.
#include "verbs/fixtures.h"

#include <cstring>
#include <endian.h>
#include <set>

namespace uhca::test {
namespace {

constexpr std::uint16_t group_lid = 0xc001;
constexpr std::uint32_t multicast_qpn = 0xffffff;

ibv_gid group_gid(std::uint32_t number = 1) {
    ibv_gid gid{};
    gid.global = {htobe64(0xff12401bffff0000), htobe64(number)};
    return gid;
}

ibv_grh header_in(const region& memory) {
    ibv_grh header{};
    std::memcpy(&header, memory.bytes().data(), sizeof(header));
    return header;
}

bool operator==(const ibv_gid& one, const ibv_gid& other) {
    return std::memcmp(&one, &other, sizeof(one)) == 0;
}

class datagram : public two_ends {
protected:
    void SetUp() override {
        create({.type = IBV_QPT_UD});
        link();
        fill(here.memory.bytes(), 1);
        theirs = their_address();
        address({.dlid = theirs.lid, .port_num = 1});
    }

    void address(ibv_ah_attr path) { _ah = own(ibv_create_ah(here.hca.pd(), &path)); }

    [[nodiscard]] request message(std::size_t length = 8) const {
        return {.pieces = {here.memory.piece(0, length)}, .to = {_ah.get(), theirs.qpn}};
    }

    void send(const request& work) {
        here.qp.post(work);
        EXPECT_TRUE(here.completes());
    }

    ibv_wc arrival(std::size_t length = 8) {
        return there([length](side& end) {
            const ibv_wc received = end.cq.next();
            EXPECT_EQ(received.status, IBV_WC_SUCCESS);
            EXPECT_EQ(received.byte_len, grh_bytes + length);
            EXPECT_TRUE(holds_pattern(end.memory.bytes(grh_bytes, length), 1));
            EXPECT_TRUE(all_zero(end.memory.bytes().subspan(grh_bytes + length)));
            return received;
        });
    }

    // The sender cannot tell, and the receive stays posted.
    void expect_lost(const request& work) {
        send(work);
        there([](side& end) { EXPECT_TRUE(end.rests_in(IBV_QPS_RTS)); });
    }

    ibv_port_attr their_port() {
        return there([](side& end) { return end.hca.port(); });
    }

    qp_address theirs;

private:
    owned<ibv_ah> _ah;
};

INSTANTIATE_FOR(datagram, some_settings());

TEST_P(datagram, lands_at_offset_40_and_names_its_sender) {
    address({.dlid = theirs.lid, .sl = 5, .port_num = 1});
    for (const std::size_t length : {1, 100, 300, 2048}) {
        receive_there(grh_bytes + length, length);
        send(message(length));
        const ibv_wc received = arrival(length);
        EXPECT_EQ(received.wr_id, length);
        EXPECT_EQ(received.opcode, IBV_WC_RECV);
        EXPECT_EQ(received.wc_flags, 0U);
        EXPECT_EQ(received.qp_num, theirs.qpn);
        EXPECT_EQ(received.src_qp, here.qp.number());
        EXPECT_EQ(received.slid, here.hca.lid());
        EXPECT_EQ(received.sl, 5);
    }
}

TEST_P(datagram, carries_inline_and_immediate_data) {
    receive_there();
    request work = message(60);
    work.opcode = IBV_WR_SEND_WITH_IMM;
    work.immediate = 0x01020304;
    work.flags |= IBV_SEND_INLINE;
    send(work);
    const ibv_wc received = arrival(60);
    EXPECT_EQ(received.wc_flags, IBV_WC_WITH_IMM);
    EXPECT_EQ(received.imm_data, work.immediate);
}

TEST_P(datagram, skips_40_bytes_however_the_receive_is_cut) {
    there([](side& end) {
        end.qp.receive({end.memory.piece(0, 7), end.memory.piece(7, 30), end.memory.piece(37, 9),
                        end.memory.piece(46, 100)});
    });
    send(message(50));
    arrival(50);
}

TEST_P(datagram, without_payload_takes_just_the_40_bytes) {
    receive_there(grh_bytes);
    send({.to = message().to});
    arrival(0);
}

TEST_P(datagram, needs_all_of_the_40_bytes) {
    for (const std::size_t length : {0, 8}) {
        SetUp();
        receive_there(grh_bytes + length - 1);
        send(length == 0 ? request{.to = message().to} : message(length));
        there([](side& end) {
            EXPECT_TRUE(end.completes(IBV_WC_LOC_LEN_ERR));
            EXPECT_TRUE(end.rests_in(IBV_QPS_ERR));
        });
        EXPECT_TRUE(here.rests_in(IBV_QPS_RTS));
    }
}

TEST_P(datagram, longer_than_the_mtu_fails_at_the_sender) {
    receive_there();
    here.qp.post(message(2049));
    EXPECT_TRUE(here.completes(IBV_WC_LOC_LEN_ERR));
    EXPECT_TRUE(here.rests_in(IBV_QPS_SQE));
    there([](side& end) { EXPECT_TRUE(end.rests_in(IBV_QPS_RTS)); });
}

TEST_P(datagram, with_a_global_route_delivers_its_header) {
    const ibv_gid destination = there([](side& end) { return end.hca.gid(); });
    address(
        {.grh = {.dgid = destination, .flow_label = 0xabcde, .hop_limit = 9, .traffic_class = 0x5a},
         .dlid = theirs.lid,
         .is_global = 1,
         .port_num = 1});
    receive_there();
    send(message(101));
    EXPECT_EQ(arrival(101).wc_flags, IBV_WC_GRH);

    const ibv_grh header = there([](side& end) { return header_in(end.memory); });
    EXPECT_EQ(be32toh(header.version_tclass_flow), 0x65aabcdeU);
    // The transport and datagram headers, the padded payload, and the invariant CRC.
    EXPECT_EQ(be16toh(header.paylen), 12 + 8 + 104 + 4);
    EXPECT_EQ(header.next_hdr, 0x1b);
    EXPECT_EQ(header.hop_limit, 9);
    EXPECT_TRUE(header.sgid == here.hca.gid());
    EXPECT_TRUE(header.dgid == destination);
}

TEST_P(datagram, can_be_answered_from_its_completion) {
    for (const bool global : {false, true}) {
        address({.grh = {.dgid = there([](side& end) { return end.hca.gid(); })},
                 .dlid = theirs.lid,
                 .is_global = static_cast<std::uint8_t>(global),
                 .port_num = 1});
        here.qp.receive({here.memory.piece(1000, 100)}, 3);
        receive_there();
        send(message());
        there([received = arrival()](side& end) {
            ibv_wc from = received;
            ibv_grh header = header_in(end.memory);
            const owned<ibv_ah> back = own(ibv_create_ah_from_wc(end.hca.pd(), &from, &header, 1));
            end.qp.post({.to = {back.get(), from.src_qp}});
            EXPECT_TRUE(end.completes());
        });
        EXPECT_TRUE(here.completes(IBV_WC_SUCCESS, 3));
    }
}

TEST_P(datagram, without_a_receive_is_lost_for_good) {
    expect_lost(message(100));
    receive_there();
    send(message());
    arrival();
}

TEST_P(datagram, to_a_wrong_qpn_or_lid_is_lost) {
    receive_there();
    request astray = message();
    astray.to.qpn ^= 0x800000;
    expect_lost(astray);
    for (const int lid : {0x7777, theirs.lid + 1}) {
        address({.dlid = static_cast<std::uint16_t>(lid), .port_num = 1});
        expect_lost(message());
    }
}

TEST_P(datagram, to_a_wrong_gid_is_lost) {
    receive_there();
    ibv_gid stranger = here.hca.gid();
    stranger.global.interface_id = ~stranger.global.interface_id;
    address({.grh = {.dgid = stranger}, .dlid = theirs.lid, .is_global = 1, .port_num = 1});
    expect_lost(message());
}

TEST_P(datagram, is_received_from_rtr_on) {
    there([](side& end) { end.qp.move_to(IBV_QPS_RESET); });
    connect_there({}, IBV_QPS_INIT);
    receive_there();
    send(message(100));
    connect_there({}, IBV_QPS_RTR);
    send(message());
    arrival();
    there([](side& end) { EXPECT_TRUE(end.rests_in(IBV_QPS_RTR)); });
}

TEST_P(datagram, with_a_wrong_qkey_is_lost_and_counted) {
    const std::uint32_t before = their_port().qkey_viol_cntr;
    receive_there();
    request work = message();
    work.to.qkey = 0x5555;
    expect_lost(work);
    EXPECT_EQ(their_port().qkey_viol_cntr, before + 1);

    there([](side& end) {
        end.qp.modify({{.qkey = 0x5555}, IBV_QP_QKEY});
        EXPECT_EQ(end.qp.query().qkey, 0x5555U);
    });
    send(work);
    arrival();
}

TEST_P(datagram, with_the_top_bit_of_its_qkey_set_carries_the_qps_own) {
    receive_there();
    request work = message();
    work.to.qkey = 0x80000000;
    send(work);
    arrival();
}

TEST_P(datagram, with_a_wrong_pkey_is_lost_and_counted) {
    const std::uint32_t before = their_port().bad_pkey_cntr;
    there([](side& end) { end.qp.move_to(IBV_QPS_RESET); });
    connect_there({.pkey_index = 1});
    receive_there();
    expect_lost(message());
    EXPECT_EQ(their_port().bad_pkey_cntr, before + 1);
}

TEST_P(datagram, to_a_group_reaches_each_member_once_until_it_leaves) {
    const ibv_gid group = group_gid();
    const endpoint member{here.hca, {.type = IBV_QPT_UD}};
    const endpoint outsider{here.hca, {.type = IBV_QPT_UD}};
    for (const endpoint* end : {&member, &outsider}) {
        end->qp.connect({});
        post_all(end->qp, numbered(3, receive_request{{end->memory.whole()}}));
    }
    ASSERT_EQ(ibv_attach_mcast(member.qp.get(), &group, group_lid), 0);
    there([group](side& end) {
        EXPECT_EQ(ibv_attach_mcast(end.qp.get(), &group, group_lid), 0);
        EXPECT_EQ(ibv_attach_mcast(end.qp.get(), &group, group_lid), 0);
        post_all(end.qp, numbered(3, receive_request{{end.memory.whole()}}));
    });

    address({.grh = {.dgid = group}, .dlid = group_lid, .is_global = 1, .port_num = 1});
    request work = message();
    work.to.qpn = multicast_qpn;
    send(work);
    const ibv_wc received = arrival();
    EXPECT_EQ(received.wc_flags, IBV_WC_GRH);
    EXPECT_EQ(received.src_qp, here.qp.number());
    EXPECT_TRUE(completes(member.cq, IBV_WC_SUCCESS, 0));
    EXPECT_TRUE(header_in(member.memory).dgid == group);

    there([group](side& end) { EXPECT_EQ(ibv_detach_mcast(end.qp.get(), &group, group_lid), 0); });
    expect_lost(work);
    EXPECT_TRUE(completes(member.cq, IBV_WC_SUCCESS, 1));
    EXPECT_FALSE(member.cq.poll());
    EXPECT_FALSE(outsider.cq.poll());
    EXPECT_EQ(ibv_detach_mcast(member.qp.get(), &group, group_lid), 0);
}

class address_handle : public loopback {
protected:
    void SetUp() override { link({.type = IBV_QPT_UD}); }

    ibv_wc_status send_with(ibv_ah* ah) {
        receiver.qp.receive({receiver.memory.whole()});
        sender.qp.post({.to = {ah, receiver.qp.number()}});
        return sender.cq.next().status;
    }
};

TEST_F(address_handle, needs_a_port_and_a_gid_that_exist) {
    SKIP_IF_STOCK(hca, checks_no_address);
    for (ibv_ah_attr path :
         {ibv_ah_attr{.dlid = 1, .port_num = 0}, ibv_ah_attr{.dlid = 1, .port_num = 3},
          ibv_ah_attr{.grh = {.sgid_index = 32}, .dlid = 1, .is_global = 1, .port_num = 1}}) {
        EXPECT_EQ(error_of(ibv_create_ah(hca.pd(), &path)), EINVAL);
    }
}

// On Tavor they live in registered pages, 128 to each.
TEST_F(address_handle, works_among_hundreds_that_come_and_go) {
    std::vector<owned<ibv_ah>> handles(400);
    for (int round = 0; round < 2; ++round) {
        for (std::size_t each = round; each < handles.size(); each += 1 + round) {
            ibv_ah_attr path{
                .dlid = hca.lid(), .sl = static_cast<std::uint8_t>(each % 15), .port_num = 1};
            handles[each] = own(ibv_create_ah(hca.pd(), &path));
        }
    }
    for (std::size_t each = 0; each < handles.size(); ++each) {
        ASSERT_EQ(send_with(handles[each].get()), IBV_WC_SUCCESS);
        ASSERT_EQ(receiver.cq.next().sl, each % 15);
    }
}

TEST_F(address_handle, reaches_the_other_port) {
    receiver.qp.move_to(IBV_QPS_RESET);
    receiver.qp.connect({}, {.port = 2});
    EXPECT_EQ(send_with(hca.address_handle(hca.lid(2)).get()), IBV_WC_SUCCESS);
    EXPECT_EQ(receiver.cq.next().slid, hca.lid(1));
}

TEST_F(address_handle, of_another_pd_or_port_fails_the_send) {
    const owned<ibv_pd> pd = own(ibv_alloc_pd(hca.context()));
    ibv_ah_attr path{.dlid = hca.lid(), .port_num = 1};
    // A Tavor finds out first that it may not read the handle's memory.
    EXPECT_EQ(send_with(own(ibv_create_ah(pd.get(), &path)).get()),
              hca.chip() == hw::chip::tavor ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_QP_OP_ERR);
    sender.qp.move_to(IBV_QPS_RTS);
    EXPECT_EQ(send_with(hca.address_handle(hca.lid(), 2).get()), IBV_WC_LOC_QP_OP_ERR);
    EXPECT_EQ(sender.qp.state(), IBV_QPS_SQE);
    EXPECT_TRUE(stays_empty(receiver.cq));
}

class multicast : public address_handle {
protected:
    static int attach(const queue_pair& qp, const ibv_gid& gid, std::uint16_t lid = group_lid) {
        return ibv_attach_mcast(qp.get(), &gid, lid);
    }

    static int detach(const queue_pair& qp, const ibv_gid& gid) {
        return ibv_detach_mcast(qp.get(), &gid, group_lid);
    }

    void send_to(const ibv_gid& gid, std::uint32_t qkey = default_qkey) {
        ibv_ah_attr path{.grh = {.dgid = gid}, .dlid = group_lid, .is_global = 1, .port_num = 1};
        paths.push_back(own(ibv_create_ah(hca.pd(), &path)));
        sender.qp.post({.to = {paths.back().get(), multicast_qpn, qkey}, .id = 9});
    }

    const ibv_gid group = group_gid();
    std::vector<owned<ibv_ah>> paths; // Tavor reads an address vector when the request runs
};

TEST_F(multicast, needs_a_datagram_qp_and_a_group_address) {
    EXPECT_EQ(attach(endpoint{hca}.qp, group), EINVAL);
    EXPECT_EQ(attach(receiver.qp, hca.gid()), EINVAL);
    EXPECT_EQ(attach(receiver.qp, group, hca.lid()), EINVAL);
    EXPECT_EQ(detach(receiver.qp, group), EINVAL);
}

TEST_F(multicast, member_cannot_be_destroyed) {
    ASSERT_EQ(attach(receiver.qp, group), 0);
    ASSERT_EQ(ibv_destroy_qp(receiver.qp.get()), EBUSY);
    EXPECT_TRUE(link_works());
    EXPECT_EQ(detach(receiver.qp, group), 0);
}

TEST_F(multicast, comes_back_to_a_sender_that_is_a_member) {
    ASSERT_EQ(attach(sender.qp, group), 0);
    sender.qp.receive({sender.memory.whole()}, 1);
    send_to(group);
    EXPECT_EQ(sender.cq.next().wr_id + sender.cq.next().wr_id, 10U);
    EXPECT_EQ(detach(sender.qp, group), 0);
}

TEST_F(multicast, obeys_the_gid_and_the_qkey) {
    ASSERT_EQ(attach(receiver.qp, group), 0);
    receiver.qp.receive({receiver.memory.whole()});
    send_to(group_gid(2));
    send_to(group, 0x5555);
    EXPECT_TRUE(stays_empty(receiver.cq));
    send_to(group);
    EXPECT_TRUE(completes(receiver.cq));
    EXPECT_EQ(detach(receiver.qp, group), 0);
}

TEST_F(multicast, group_takes_as_many_members_as_stated) {
    std::vector<queue_pair> members;
    for (int each = 0; each < hca.attributes().max_mcast_qp_attach; ++each) {
        const queue_pair& qp = members.emplace_back(hca.pd(), receiver.cq.get(), receiver.cq.get(),
                                                    qp_options{.type = IBV_QPT_UD});
        qp.connect({});
        qp.receive({receiver.memory.whole()});
        ASSERT_EQ(attach(qp, group), 0);
    }
    EXPECT_EQ(attach(receiver.qp, group), ENOMEM);
    send_to(group);
    std::set<std::uint32_t> reached;
    for (const queue_pair& qp : members) {
        reached.insert(receiver.cq.next().qp_num);
        EXPECT_EQ(detach(qp, group), 0);
    }
    EXPECT_EQ(reached.size(), members.size());
}

TEST_F(multicast, device_takes_as_many_groups_as_stated) {
    SKIP_UNLESS_LONG_RUN();
    const int groups = hca.attributes().max_mcast_grp;
    for (int each = 0; each < groups; ++each) {
        ASSERT_EQ(attach(receiver.qp, group_gid(each)), 0) << "group " << each;
    }
    EXPECT_EQ(attach(receiver.qp, group_gid(groups)), ENOMEM);
    receiver.qp.receive({receiver.memory.whole()});
    send_to(group_gid(groups - 1));
    EXPECT_TRUE(completes(receiver.cq));
    for (int each = 0; each < groups; ++each) {
        ASSERT_EQ(detach(receiver.qp, group_gid(each)), 0);
    }
}

} // namespace
} // namespace uhca::test
