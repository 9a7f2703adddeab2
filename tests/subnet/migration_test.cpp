// Automatic path migration, from the hosts' first ports to their second.

#include "subnet/two_hosts.h"

#include <uhca/uhcadv.h>

namespace uhca::test {
namespace {

constexpr std::uint8_t short_timeout = 10; // 4 ms

class migration : public two_hosts {
protected:
    static void arm(const endpoint& end, std::uint16_t lid, std::uint8_t port) {
        end.qp.modify({{.path_mig_state = IBV_MIG_REARM,
                        .alt_ah_attr = {.dlid = lid, .port_num = port},
                        .alt_port_num = port,
                        .alt_timeout = short_timeout},
                       IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE});
    }

    void arm_both(std::uint8_t port) {
        arm(here, far.lid(port), port);
        arm(there, near.lid(port), port);
    }

    void connect_and_arm() {
        connect_across(here, there, {.timeout = short_timeout});
        arm_both(2);
        ASSERT_EQ(here.qp.query().path_mig_state, IBV_MIG_ARMED);
    }

    // Each message carries its number.
    void send(std::uint32_t count) {
        for (; count != 0; --count, ++sent) {
            there.qp.receive({there.memory.piece(sent % 64, 1)}, sent);
            here.qp.post({.opcode = IBV_WR_SEND_WITH_IMM, .id = sent, .immediate = sent});
        }
    }

    void expect_each_once() {
        for (; completed < sent; ++completed) {
            ASSERT_TRUE(completes(here.cq, IBV_WC_SUCCESS, completed));
            ASSERT_EQ(there.cq.next().imm_data, completed);
        }
        EXPECT_TRUE(stays_empty(there.cq));
    }

    void expect_both_on(std::uint8_t port) {
        EXPECT_TRUE(hears(near, IBV_EVENT_PATH_MIG));
        EXPECT_TRUE(hears(far, IBV_EVENT_PATH_MIG));
        send(1);
        ++completed;
        for (const auto& [end, other] : {std::pair{&here, &far}, {&there, &near}}) {
            const ibv_qp_attr now = end->qp.query();
            EXPECT_EQ(now.path_mig_state, IBV_MIG_MIGRATED);
            EXPECT_EQ(now.port_num, port);
            EXPECT_EQ(now.ah_attr.dlid, other->lid(port));
            uhcadv_wc completion{};
            ibv_cq* cq = end->cq.get();
            ASSERT_TRUE(wait_until([&] { return uhcadv_poll_cq(cq, 1, &completion) == 1; }));
            EXPECT_EQ(completion.wc.status, IBV_WC_SUCCESS);
            EXPECT_EQ(completion.port_num, port);
        }
    }

    endpoint here{near};
    endpoint there{far};
    std::uint32_t sent = 0;
    std::uint32_t completed = 0;
};

class migration_at : public migration, public testing::WithParamInterface<const char*> {};

TEST_P(migration_at, a_pulled_cable_loses_and_repeats_nothing) {
    connect_and_arm();
    send(10);
    const pulled_cable pulled{GetParam()};
    send(20);
    expect_each_once();
    expect_both_on(2);
}

INSTANTIATE_TEST_SUITE_P(either_end, migration_at, testing::Values("near:1", "far:1"));

TEST_F(migration, happens_under_a_running_stream) {
    connect_and_arm();
    command puller{{uhca_binary(), "link", "down", "far:1"}};
    ASSERT_TRUE(wait_until([&] {
        send(32);
        for (; completed < sent; ++completed) {
            EXPECT_EQ(here.cq.next().status, IBV_WC_SUCCESS);
            EXPECT_EQ(there.cq.next().imm_data, completed);
        }
        return HasFailure() || here.qp.query().port_num == 2;
    }));
    EXPECT_EQ(puller.finish().status, 0);
    run_uhca({"link", "up", "far:1"});
    expect_both_on(2);
}

TEST_F(migration, can_be_asked_for_and_armed_again) {
    connect_and_arm();
    for (const std::uint8_t port : std::array<std::uint8_t, 2>{2, 1}) {
        arm_both(port);
        here.qp.modify({{.path_mig_state = IBV_MIG_MIGRATED}, IBV_QP_PATH_MIG_STATE});
        send(3);
        expect_each_once();
        expect_both_on(port);
    }
}

TEST_F(migration, needs_an_alternate_path) {
    connect_across(here, there, {.timeout = short_timeout, .retries = 1});
    here.qp.modify({{.path_mig_state = IBV_MIG_REARM}, IBV_QP_PATH_MIG_STATE});
    EXPECT_EQ(here.qp.query().path_mig_state, IBV_MIG_REARM);
    const pulled_cable pulled{"near:1"};
    send(1);
    EXPECT_TRUE(completes(here.cq, IBV_WC_RETRY_EXC_ERR));
}

TEST_F(migration, to_a_path_that_the_peer_does_not_expect_is_an_error_there) {
    connect_across(here, there, {.timeout = short_timeout, .retries = 1});
    arm(here, far.lid(2), 2);
    arm(there, near.lid(1), 2);
    here.qp.modify({{.path_mig_state = IBV_MIG_MIGRATED}, IBV_QP_PATH_MIG_STATE});
    send(1);
    EXPECT_TRUE(raises(far, IBV_EVENT_PATH_MIG_ERR, there.qp.get()));
    EXPECT_TRUE(completes(here.cq, IBV_WC_RETRY_EXC_ERR));
    EXPECT_EQ(there.qp.state(), IBV_QPS_RTS);
}

} // namespace
} // namespace uhca::test
