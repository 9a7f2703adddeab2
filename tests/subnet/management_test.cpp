// What programs see when the subnet changes: port events, sysfs, counters, and where their data
// goes.

#include "ib/smp.h"
#include "subnet/two_hosts.h"
#include "support/counters.h"
#include "support/text.h"

#include <cstring>
#include <fstream>
#include <infiniband/umad.h>
#include <sys/stat.h>

namespace uhca::test {
namespace {

namespace info = ib::port_info;
using path = std::vector<std::uint8_t>;

const std::string card = "/sys/class/infiniband/mthca0";
constexpr link_options impatient{.timeout = 8, .retries = 1};

std::string line_of(const std::string& file) {
    std::string line;
    std::getline(std::ifstream{card + "/" + file}, line);
    return line;
}

// Sends SMPs from near's port 2, and undoes each change when it ends.
class operator_console {
public:
    operator_console() = default;
    operator_console(const operator_console&) = delete;
    operator_console& operator=(const operator_console&) = delete;
    ~operator_console() {
        for (; !_undo.empty(); _undo.pop_back()) {
            exchange(_undo.back());
        }
        umad_close_port(_port);
    }

    template <typename Edit>
    void change(const path& way, ib::mad_attribute attribute, std::uint32_t modifier, Edit edit) {
        const ib::mad found =
            exchange(ib::make_directed_smp(ib::mad_method::get, attribute, modifier, way));
        ib::mad request = ib::make_directed_smp(ib::mad_method::set, attribute, modifier, way);
        std::ranges::copy(found.payload(), request.payload().begin());
        if (attribute == info::id) {
            info::state.set(request.payload(), ib::port_state::unchanged);
            info::physical.set(request.payload(), ib::physical_state::unchanged);
        }
        _undo.push_back(request);
        edit(request.payload());
        exchange(request);
    }

    void route(const path& to_switch, unsigned lid, std::uint8_t port) {
        constexpr std::size_t block = ib::linear_forwarding_table::block_length;
        change(to_switch, ib::linear_forwarding_table::id, static_cast<std::uint32_t>(lid / block),
               [&](auto ports) { ports[lid % block] = port; });
    }

    void set_second_pkey(const path& way, std::uint16_t pkey) {
        change(way, ib::pkey_table::id, 0,
               [pkey](auto table) { ib::pkey_table::entry.set(table.subspan(2), pkey); });
    }

private:
    ib::mad exchange(ib::mad packet) {
        constexpr int milliseconds = 10'000;
        std::vector<std::uint64_t> message((umad_size() + ib::mad_size) / 8);
        auto& mad = *static_cast<ib::mad*>(umad_get_mad(message.data()));
        ib::mad_header::transaction.set(packet, ++_transactions);
        mad = packet;
        umad_set_addr(message.data(), 0xffff, 0, 0, 0);
        int length = ib::mad_size;
        EXPECT_EQ(umad_send(_port, _agent, message.data(), length, milliseconds, 0), 0);
        EXPECT_EQ(umad_recv(_port, message.data(), &length, -1), _agent);
        EXPECT_EQ(umad_status(message.data()), 0);
        EXPECT_EQ(mad.status(), ib::mad_status::success);
        return mad;
    }

    int _port = umad_open_port("mthca0", 2);
    int _agent =
        umad_register(_port, static_cast<int>(ib::mad_class::subnet_directed_route), 1, 0, nullptr);
    std::uint32_t _transactions = 0;
    std::vector<ib::mad> _undo;
};

const path to_left{2}, to_near{2, 1}, to_right{2, 7}, to_far{2, 7, 1};

class managed : public two_hosts {
protected:
    // The status of a write from near to far, on a new connection.
    ibv_wc_status write_across(const link_options& link = impatient) {
        const endpoint here{near};
        const endpoint there{far};
        connect_across(here, there, link);
        here.qp.post({.opcode = IBV_WR_RDMA_WRITE,
                      .pieces = {here.memory.piece(0, 8)},
                      .remote = there.memory.remote()});
        return here.cq.next().status;
    }
};

TEST_F(managed, port_follows_its_cable_in_events_queries_and_sysfs) {
    struct stat before{};
    struct stat after{};
    stat(card.c_str(), &before);
    {
        const pulled_cable pulled{"left:2"};
        EXPECT_TRUE(hears(near, IBV_EVENT_PORT_ERR, 2));
        EXPECT_EQ(near.port(2).state, IBV_PORT_DOWN);
        EXPECT_EQ(near.port(1).state, IBV_PORT_ACTIVE);
        EXPECT_EQ(line_of("ports/2/state"), "1: DOWN");
        EXPECT_EQ(line_of("ports/2/phys_state"), "2: Polling");
        EXPECT_TRUE(raises_nothing(far));
    }
    EXPECT_TRUE(hears(near, IBV_EVENT_PORT_ACTIVE, 2));
    EXPECT_EQ(line_of("ports/2/state"), "4: ACTIVE");
    stat(card.c_str(), &after);
    EXPECT_EQ(before.st_mtim.tv_nsec, after.st_mtim.tv_nsec);
    const std::string events = run_uhca({"events"});
    EXPECT_TRUE(contains(events, "near: link down on port 2, to left:2"));
    EXPECT_TRUE(contains(events, "near: link up on port 2 at 10 Gb/sec (4X SDR), to left:2"));
}

TEST_F(managed, link_command_names_what_is_wrong) {
    for (const auto& [port, cause] : {std::pair{"left", "not NODE:PORT"},
                                      {"nobody:1", "no node 'nobody'"},
                                      {"left:9", "no port 9"},
                                      {"left:5", "has no cable"}}) {
        const outcome refused = run({uhca_binary(), "link", "down", port});
        EXPECT_NE(refused.status, 0);
        EXPECT_TRUE(contains(refused.err, cause));
    }
}

TEST_F(managed, host_has_the_ports_and_rate_of_its_topology) {
    const device single = open_on("single");
    EXPECT_EQ(single.attributes().phys_port_cnt, 1);
    EXPECT_EQ(single.port().active_speed, 16);
    EXPECT_EQ(line_of("ports/1/rate"), "56 Gb/sec (4X FDR)");
    const endpoint end{single};
    EXPECT_EQ(end.qp.try_modify(end.qp.step_to(IBV_QPS_INIT, {}, {.port = 2})), EINVAL);
}

TEST_F(managed, each_change_by_a_manager_has_its_event) {
    operator_console console;
    console.change(to_near, info::id, 0, [](auto port) { info::base_lid.set(port, ib::lid{40}); });
    EXPECT_TRUE(hears(near, IBV_EVENT_LID_CHANGE, 1));
    EXPECT_EQ(near.lid(), 40);
    EXPECT_EQ(line_of("ports/1/lid"), "0x28");

    console.change(to_near, info::id, 0, [](auto port) { info::sm_lid.set(port, ib::lid{41}); });
    EXPECT_TRUE(hears(near, IBV_EVENT_SM_CHANGE, 1));
    EXPECT_EQ(near.port().sm_lid, 41);

    console.change(to_near, info::id, 0,
                   [](auto port) { info::gid_prefix.set(port, 0xfec0ULL << 48); });
    EXPECT_TRUE(hears(near, IBV_EVENT_GID_CHANGE, 1));
    EXPECT_EQ(near.gid().raw[1], 0xc0);

    console.set_second_pkey(to_near, 0x8123);
    EXPECT_TRUE(hears(near, IBV_EVENT_PKEY_CHANGE, 1));
    EXPECT_EQ(line_of("ports/1/pkeys/1"), "0x8123");

    console.change(to_near, info::id, 0,
                   [](auto port) { info::client_reregister.set(port, true); });
    EXPECT_TRUE(hears(near, IBV_EVENT_CLIENT_REREGISTER, 1));
    EXPECT_TRUE(raises_nothing(near));
}

TEST_F(managed, sysfs_file_is_never_torn) {
    std::atomic<bool> ends = false;
    std::jthread reader{[&] {
        while (!ends) {
            ASSERT_TRUE(line_of("ports/1/pkeys/1").starts_with("0x"));
        }
    }};
    {
        operator_console console;
        for (std::uint16_t pkey = 1; pkey < 30; ++pkey) {
            console.set_second_pkey(to_near, pkey);
        }
    }
    ends = true;
}

TEST_F(managed, reliable_traffic_needs_a_route_in_each_direction) {
    EXPECT_EQ(write_across(), IBV_WC_SUCCESS);
    constexpr std::uint8_t none = ib::linear_forwarding_table::no_port;
    for (const auto& [way, lid, port] : {std::tuple{to_left, far.lid(), none},
                                         {to_right, near.lid(), none},
                                         {to_right, far.lid(), 2},    // the wrong port of the host
                                         {to_right, far.lid(), 7}}) { // back again
        operator_console console;
        console.route(way, lid, port);
        EXPECT_EQ(write_across(), IBV_WC_RETRY_EXC_ERR);
    }
    EXPECT_EQ(write_across(), IBV_WC_SUCCESS);
}

TEST_F(managed, partitions_hold_at_hosts_and_at_switches) {
    link_options link = impatient;
    link.pkey_index = 1;
    operator_console console;
    console.set_second_pkey(to_near, 0x0123);
    console.set_second_pkey(to_far, 0x0123);
    const std::uint32_t violations = far.port().bad_pkey_cntr;
    EXPECT_EQ(write_across(link), IBV_WC_RETRY_EXC_ERR);
    EXPECT_GT(far.port().bad_pkey_cntr, violations);
    console.set_second_pkey(to_far, 0x8123);
    EXPECT_EQ(write_across(link), IBV_WC_SUCCESS);
    console.change(to_right, info::id, 1,
                   [](auto port) { info::enforces_outbound.set(port, true); });
    EXPECT_EQ(write_across(link), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(write_across(), IBV_WC_SUCCESS);
}

TEST_F(managed, port_with_an_lmc_answers_to_each_of_its_lids) {
    constexpr std::uint16_t base = 48;
    operator_console console;
    console.change(to_near, info::id, 0, [](auto port) {
        info::base_lid.set(port, ib::lid{base});
        info::lmc.set(port, 2);
    });
    console.change(to_left, ib::switch_info::id, 0,
                   [](auto fields) { ib::switch_info::linear_top.set(fields, ib::lid{63}); });
    console.route(to_left, base + 3, 1);
    const endpoint first{near, {.type = IBV_QPT_UD}};
    const endpoint second{near, {.type = IBV_QPT_UD}};
    first.qp.connect({});
    second.qp.connect({}, {.port = 2});
    const auto send = [&](const endpoint& from, const endpoint& to, ibv_ah_attr where) {
        const auto handle = own(ibv_create_ah(near.pd(), &where));
        to.qp.receive({to.memory.whole()});
        from.qp.post({.to = {handle.get(), to.qp.number()}, .flags = 0});
        return to.cq.next();
    };
    EXPECT_EQ(send(second, first, {.dlid = base + 3, .port_num = 2}).dlid_path_bits, 3);
    EXPECT_EQ(send(first, second, {.dlid = near.lid(2), .src_path_bits = 2, .port_num = 1}).slid,
              base + 2);
}

TEST_F(managed, reliable_traffic_survives_while_the_manager_has_another_route) {
    const endpoint here{near};
    const endpoint there{far};
    connect_across(here, there);
    const auto carries = [&](std::uint64_t id) {
        there.qp.receive({there.memory.whole()}, id);
        here.qp.post({.pieces = {here.memory.piece(0, 8)}, .id = id});
        return completes(here.cq, IBV_WC_SUCCESS, id) && completes(there.cq, IBV_WC_SUCCESS, id);
    };
    EXPECT_TRUE(carries(0));
    for (const char* cable : {"left:7", "left:8"}) {
        const pulled_cable pulled{cable};
        EXPECT_TRUE(carries(1)) << cable;
    }
    const pulled_cable one{"right:7"};
    const pulled_cable other{"right:8"};
    EXPECT_EQ(write_across(), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(managed, datagram_qp_can_ask_an_agent_on_qp1) {
    const endpoint asker{near, {.type = IBV_QPT_UD}};
    asker.qp.connect({}, {.qkey = ib::general_services_qkey});
    const auto handle = near.address_handle(far.lid());
    const ib::mad request = ib::make_mad(ib::mad_class::performance, 1, ib::mad_method::get,
                                         ib::mad_attribute::class_port_info);
    std::memcpy(asker.memory.bytes().data(), request.data(), request.size());
    asker.qp.receive({asker.memory.piece(page_bytes - grh_bytes, page_bytes)});
    asker.qp.post({.pieces = {asker.memory.piece(0, request.size())},
                   .to = {handle.get(), ib::general_services_qpn, ib::general_services_qkey},
                   .flags = 0});
    EXPECT_EQ(asker.cq.next().src_qp, ib::general_services_qpn);
    const auto& answer = reinterpret_cast<const ib::mad&>(asker.memory.bytes()[page_bytes]);
    EXPECT_EQ(answer.method(), ib::mad_method::get_response);
    EXPECT_EQ(ib::class_port_info::class_version.of(answer.payload()), 1);
}

TEST_F(managed, counters_have_every_packet_of_a_connection_even_after_its_end) {
    constexpr std::uint32_t length = 3000; // three packets
    constexpr std::uint64_t headers = 24;
    const port_traffic near_before = traffic_of("near");
    const port_traffic far_before = traffic_of("far");
    const std::uint64_t packets_before = port_counter("port_rcv_packets", 1, "far");
    {
        const endpoint here{near};
        const endpoint there{far};
        connect_across(here, there);
        for (int count = 0; count < 10; ++count) {
            there.qp.receive({there.memory.whole()});
            here.qp.post({.pieces = {here.memory.piece(0, 7)}, .flags = 0});
        }
        EXPECT_EQ(port_counter("port_rcv_packets", 1, "far") - packets_before, 10);
        here.qp.post({.opcode = IBV_WR_RDMA_READ,
                      .pieces = {here.memory.piece(0, length)},
                      .remote = there.memory.remote()});
        EXPECT_TRUE(completes(here.cq));
    }
    const port_traffic at_near = traffic_of("near") - near_before;
    const port_traffic at_far = traffic_of("far") - far_before;
    EXPECT_EQ(at_near.sent_bytes, (10 * (headers + 8)) + headers + 16);
    EXPECT_EQ(at_near.received_bytes, (10 * (headers + 4)) + (3 * headers) + 4 + length);
    EXPECT_EQ(at_far.received_bytes, at_near.sent_bytes);
    EXPECT_EQ(at_far.sent_bytes, at_near.received_bytes);
}

TEST_F(managed, counters_have_datagrams_to_any_number_of_destinations) {
    constexpr std::uint16_t unassigned = 100;
    constexpr std::uint16_t destinations = 40;
    const std::uint64_t sent_before = port_counter("unicast_xmit_packets", 1, "near");
    const std::uint64_t received_before = port_counter("port_rcv_packets", 2, "far");
    const endpoint sender{near, {.type = IBV_QPT_UD}};
    sender.qp.connect({});
    for (std::uint16_t index = 0; index <= destinations; ++index) {
        const auto handle =
            near.address_handle(index < destinations ? unassigned + index : far.lid(2));
        sender.qp.post({.to = {handle.get(), 0x123456}});
        EXPECT_TRUE(completes(sender.cq));
    }
    EXPECT_EQ(port_counter("unicast_xmit_packets", 1, "near") - sent_before, destinations + 1);
    EXPECT_EQ(port_counter("port_rcv_packets", 2, "far") - received_before, 1);
}

} // namespace
} // namespace uhca::test
