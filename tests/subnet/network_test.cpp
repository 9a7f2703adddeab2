// Carriage, the SMA and the PMA, on a network of the test's own.

#include "hca/fabric_memory.h"
#include "hca/routes.h"
#include "subnet/network.h"
#include "support/settings.h"

#include <gtest/gtest.h>
#include <random>
#include <rapidcheck.h>

namespace uhca::subnet {
namespace {

using namespace std::chrono_literals;
namespace info = ib::port_info;
using ib::mad_method;
using ib::mad_status;
using ib::port_state;
using path = std::vector<std::uint8_t>;

constexpr ib::lid lid(unsigned number) {
    return static_cast<ib::lid>(number);
}

struct arrival {
    port* at;
    management_datagram datagram;
};

// a:1 - 1 left 3 - 4 right 2 - b:1, with LIDs 1 to 4 in that order once it is up.
struct two_hops {
    two_hops() {
        net.connect(a, left.port_at(1));
        net.connect(left.port_at(3), right.port_at(4), {ib::link_width::x12, ib::link_speed::qdr});
        net.connect(right.port_at(2), b);
        net.on_arrival = [this](port& at, const management_datagram& datagram) {
            arrived.push_back({&at, datagram});
        };
    }

    node& add_switch(const std::string& name) {
        return net.add_node({.type = ib::node_type::switch_node, .name = name, .port_count = 20});
    }

    // What comes back to a:1.
    std::optional<ib::mad> exchange(const management_datagram& request) {
        arrived.clear();
        net.send(a, request);
        net.deliver_queued();
        for (const auto& [at, datagram] : arrived) {
            if (at == &a && datagram.mad.is_response()) {
                return datagram.mad;
            }
        }
        return std::nullopt;
    }
    std::optional<ib::mad> exchange(ib::mad request, ib::lid to = ib::permissive_lid) {
        ib::smp_header::management_key.set(request, key);
        return exchange(management_datagram::to(to, request));
    }

    ib::mad get(const path& way, ib::mad_attribute attribute, std::uint32_t modifier = 0) {
        return exchange(ib::make_directed_smp(mad_method::get, attribute, modifier, way)).value();
    }

    // Reads an attribute, lets `edit` change it, and writes it back.
    template <typename Edit>
    std::optional<ib::mad> try_set(const path& way, ib::mad_attribute attribute,
                                   std::uint32_t modifier, Edit edit) {
        ib::mad request = ib::make_directed_smp(mad_method::set, attribute, modifier, way);
        std::ranges::copy(get(way, attribute, modifier).payload(), request.payload().begin());
        if (attribute == info::id) {
            info::state.set(request.payload(), port_state::unchanged);
            info::physical.set(request.payload(), ib::physical_state::unchanged);
        }
        edit(request.payload());
        return exchange(request);
    }
    template <typename Field, typename Value>
    mad_status set_port(const path& way, unsigned number, Field field, Value value) {
        return try_set(way, info::id, number, [&](auto bytes) { field.set(bytes, value); })
            .value()
            .status();
    }

    void set_routes(const path& way, const path& ports) {
        try_set(way, ib::linear_forwarding_table::id, 0,
                [&](auto bytes) { std::ranges::copy(ports, bytes.begin() + 1); });
        try_set(way, ib::switch_info::id, 0,
                [](auto bytes) { ib::switch_info::linear_top.set(bytes, lid(63)); });
    }

    void bring_up() {
        unsigned next = 0;
        for (const path& way : {to_a, to_left, to_right, to_b}) {
            set_port(way, 0, info::base_lid, lid(++next));
            set_port(way, 0, info::sm_lid, lid(1));
        }
        set_routes(to_left, {1, 0, 3, 3});
        set_routes(to_right, {4, 4, 0, 2});
        for (const port_state state : {port_state::armed, port_state::active}) {
            for (const auto& [way, number] : {std::pair{to_a, 1},
                                              {to_left, 1},
                                              {to_left, 3},
                                              {to_right, 4},
                                              {to_right, 2},
                                              {to_b, 1}}) {
                ASSERT_EQ(set_port(way, number, info::state, state), mad_status::success);
            }
        }
    }

    static ib::mad counters_request(mad_method method, ib::mad_attribute attribute,
                                    std::uint8_t number) {
        ib::mad request = ib::make_mad(ib::mad_class::performance, 1, method, attribute);
        ib::port_counters::port.set(request.payload(), number);
        return request;
    }
    std::uint64_t counter(port& at, ib::port_counter which) {
        const ib::mad answer = net.ask_locally(
            at, counters_request(mad_method::get, ib::port_counters::id, at.number));
        return ib::port_counters::places.at(static_cast<std::size_t>(which)).of(answer.payload());
    }

    std::vector<ib::mad> traps() const {
        std::vector<ib::mad> found;
        for (const arrival& each : arrived) {
            if (each.datagram.mad.method() == mad_method::trap) {
                found.push_back(each.datagram.mad);
            }
        }
        return found;
    }

    // Runs the timers until `done`, which is asked every few milliseconds.
    bool run_until(const std::function<bool()>& done) {
        const auto deadline = std::chrono::steady_clock::now() + 30s;
        os::event_loop::wait next;
        std::function<void()> look = [&] {
            if (done() || std::chrono::steady_clock::now() > deadline) {
                loop.stop();
            }
            next = loop.after(5ms, look);
        };
        next = loop.after({}, look);
        loop.run();
        return done();
    }

    os::event_loop loop;
    event_log log;
    hca::fabric_memory memory{hca::fabric_memory::create()};
    network net{loop, log, memory.state(), 1};
    port& a = net.add_node({.name = "a"}).port_at(1);
    node& left = add_switch("left");
    node& right = add_switch("right");
    port& b = net.add_node({.name = "b", .description = "bee HCA-1", .port_count = 1}).port_at(1);
    const path to_a{}, to_left{1}, to_right{1, 3}, to_b{1, 3, 2};
    std::vector<arrival> arrived;
    std::uint64_t key = 0;
};

class line : public testing::Test, public two_hops {};

TEST_F(line, carries_directed_smps_before_any_lid_is_set) {
    const ib::mad answer = get(to_b, ib::node_info::id);
    EXPECT_EQ(ib::node_info::node_guid.of(answer.payload()), b.owner.guid);
    EXPECT_EQ(ib::node_info::port_count.of(answer.payload()), 1);
    EXPECT_TRUE(
        std::ranges::equal(ib::smp_header::return_path.of(answer).first(4), path{0, 1, 4, 1}));
    EXPECT_EQ(ib::smp_header::hop_pointer.of(answer), 0);
    EXPECT_EQ(ib::node_info::local_port.of(get(to_right, ib::node_info::id).payload()), 4);
    EXPECT_STREQ(
        reinterpret_cast<const char*>(get(to_b, ib::node_description::id).payload().data()),
        "bee HCA-1");
}

TEST_F(line, loses_directed_smps_whose_path_leads_nowhere) {
    for (const path& way : {path{2}, {1, 5}, {1, 21}, {1, 0}, {1, 3, 2, 1}}) {
        EXPECT_FALSE(exchange(ib::make_directed_smp(mad_method::get, ib::node_info::id, 0, way)));
    }
}

TEST_F(line, carries_smps_that_are_lid_routed_in_whole_or_in_part) {
    bring_up();
    const auto guid_in = [](const std::optional<ib::mad>& answer) {
        return ib::node_info::node_guid.of(answer.value().payload());
    };
    EXPECT_EQ(guid_in(exchange(ib::make_mad(ib::mad_class::subnet_lid_routed, 1, mad_method::get,
                                            ib::node_info::id),
                               lid(4))),
              b.owner.guid);

    ib::mad starts_by_lid = ib::make_directed_smp(mad_method::get, ib::node_info::id, 0, path{2});
    ib::smp_header::directed_slid.set(starts_by_lid, lid(1));
    EXPECT_EQ(guid_in(exchange(starts_by_lid, lid(3))), b.owner.guid);

    ib::mad ends_by_lid = ib::make_directed_smp(mad_method::get, ib::node_info::id, 0, to_left);
    ib::smp_header::directed_dlid.set(ends_by_lid, lid(4));
    EXPECT_EQ(guid_in(exchange(ends_by_lid)), b.owner.guid);
}

TEST_F(line, steps_a_port_only_from_init_to_armed_to_active) {
    EXPECT_EQ(set_port(to_b, 1, info::state, port_state::active), mad_status::invalid_value);
    EXPECT_EQ(set_port(to_b, 1, info::state, port_state::armed), mad_status::success);
    EXPECT_EQ(set_port(to_b, 1, info::state, port_state::armed), mad_status::invalid_value);
    EXPECT_EQ(set_port(to_b, 1, info::state, port_state::active), mad_status::success);
    EXPECT_EQ(set_port(to_b, 1, info::state, port_state::init), mad_status::invalid_value);
    EXPECT_TRUE(b.is_active());
    EXPECT_EQ(set_port(to_right, 2, info::state, port_state::down), mad_status::success);
    EXPECT_EQ(b.state(), port_state::init);
    EXPECT_EQ(set_port(to_left, 9, info::state, port_state::armed), mad_status::invalid_value);
}

TEST_F(line, keeps_a_disabled_link_down_whatever_its_cable_does) {
    set_port(to_right, 2, info::physical, ib::physical_state::disabled);
    EXPECT_EQ(info::physical.of(b.info), ib::physical_state::polling);
    net.set_plugged(b, false);
    net.set_plugged(b, true);
    EXPECT_FALSE(b.has_link());
    set_port(to_right, 2, info::physical, ib::physical_state::polling);
    EXPECT_EQ(b.state(), port_state::init);
    EXPECT_EQ(counter(b, ib::port_counter::link_downed), 1);
}

TEST_F(line, trains_to_the_best_rate_that_both_ends_enable) {
    const port& far = right.port_at(4);
    EXPECT_EQ(describe(far.rate()), "120 Gb/sec (12X QDR)");
    EXPECT_EQ(set_port(to_left, 3, info::widths_enabled, std::uint8_t{3}), mad_status::success);
    EXPECT_EQ(set_port(to_left, 3, info::speeds_enabled, std::uint8_t{3}), mad_status::success);
    EXPECT_EQ(far.rate().width, ib::link_width::x12);
    set_port(to_left, 3, info::physical, ib::physical_state::polling);
    EXPECT_EQ(describe(far.rate()), "20 Gb/sec (4X DDR)");
    EXPECT_EQ(log.after(0).back().sentence, "link up on port 3 at 20 Gb/sec (4X DDR), to right:4");
    EXPECT_EQ(set_port(to_b, 1, info::speeds_enabled, std::uint8_t{7}), mad_status::invalid_value);
}

TEST_F(line, keeps_what_is_written_to_each_table) {
    struct table {
        path way;
        ib::mad_attribute attribute;
        std::uint32_t modifier;
        std::uint32_t another;
        std::uint32_t beyond;
    };
    for (const table& each : {table{to_b, ib::guid_info::id, 1, 2, 4},
                              {to_b, ib::pkey_table::id, 1, 0, 2},
                              {to_left, ib::pkey_table::id, 3 << 16, 4 << 16, (3 << 16) | 1},
                              {to_left, ib::sl_to_vl_table::id, 0x0103, 0x0203, 0x0115},
                              {to_b, ib::vl_arbitration_table::id, 1 << 16, 3 << 16, 2 << 16},
                              {to_left, ib::linear_forwarding_table::id, 767, 766, 768},
                              {to_left, ib::multicast_forwarding_table::id, 31, 30, 32}}) {
        SCOPED_TRACE(static_cast<unsigned>(each.attribute));
        try_set(each.way, each.attribute, each.modifier, [](auto bytes) { bytes[1] = 0x12; });
        EXPECT_EQ(get(each.way, each.attribute, each.modifier).payload()[1], 0x12);
        EXPECT_NE(get(each.way, each.attribute, each.another).payload()[1], 0x12);
        EXPECT_EQ(get(each.way, each.attribute, each.beyond).status(), mad_status::invalid_value);
    }
    try_set(to_b, ib::guid_info::id, 0, [](auto bytes) { ib::guid_info::entry.set(bytes, 7); });
    EXPECT_EQ(ib::guid_info::entry.of(get(to_b, ib::guid_info::id).payload()), b.owner.guid + 1);
    EXPECT_EQ(get(to_b, ib::switch_info::id).status(), mad_status::unsupported_attribute);
}

TEST_F(line, passes_up_what_its_agents_do_not_know) {
    EXPECT_FALSE(exchange(ib::make_directed_smp(mad_method::get, ib::sm_info::id, 0, to_b)));
    ASSERT_EQ(arrived.size(), 1);
    const management_datagram request = arrived[0].datagram;
    EXPECT_EQ(arrived[0].at, &b);
    net.send(b, request.reply(ib::make_response(request.mad)));
    net.deliver_queued();
    EXPECT_EQ(arrived.back().at, &a);
}

TEST_F(line, repeats_the_trap_of_a_link_until_it_is_repressed) {
    bring_up();
    try_set(to_right, ib::switch_info::id, 0, [](auto) {});
    EXPECT_FALSE(ib::switch_info::port_state_change.of(right.switch_info));
    net.set_plugged(b, false);
    net.set_capabilities(left.port_at(0), ib::port_capability::is_sm, true);
    net.deliver_queued();
    EXPECT_TRUE(ib::switch_info::port_state_change.of(right.switch_info));
    const std::vector<ib::mad> first = traps();
    ASSERT_EQ(first.size(), 2);
    EXPECT_EQ(ib::notice::number.of(first[0].payload()), ib::notice::trap::link_state_changed);
    EXPECT_EQ(ib::notice::switch_lid.of(first[0].payload()), lid(3));
    EXPECT_EQ(ib::notice::number.of(first[1].payload()), ib::notice::trap::capabilities_changed);
    EXPECT_NE(ib::notice::capabilities.of(first[1].payload()) & ib::port_capability::is_sm, 0);

    // The repressed one was raised first, so its timer would also fire first.
    exchange(ib::make_response(first[0]), lid(3));
    ASSERT_TRUE(run_until([&] { return !traps().empty(); }));
    EXPECT_EQ(traps()[0], first[1]);
}

TEST_F(line, guards_a_port_with_its_management_key_until_the_lease_ends) {
    bring_up();
    const auto protect = [&](std::uint8_t level) {
        try_set(to_b, info::id, 0, [&](auto bytes) {
            info::management_key.set(bytes, 77);
            info::key_protection.set(bytes, level);
            info::key_lease_seconds.set(bytes, 1);
        });
    };
    protect(1);
    EXPECT_EQ(info::management_key.of(get(to_b, info::id).payload()), 0);
    EXPECT_FALSE(try_set(to_b, info::id, 0, [](auto) {}));
    ASSERT_EQ(traps().size(), 1);
    EXPECT_EQ(ib::notice::number.of(traps()[0].payload()), ib::notice::trap::bad_management_key);
    key = 77;
    EXPECT_EQ(info::key_violations.of(get(to_b, info::id).payload()), 1);
    protect(2);
    key = 0;
    const ib::mad read = ib::make_directed_smp(mad_method::get, info::id, 0, to_b);
    EXPECT_FALSE(exchange(read));
    ASSERT_TRUE(run_until([&] { return exchange(read).has_value(); }));
    EXPECT_EQ(info::management_key.of(get(to_b, info::id).payload()), 77);
}

TEST_F(line, checks_link_state_and_keys_for_general_services) {
    management_datagram request = management_datagram::to(
        lid(4), counters_request(mad_method::get, ib::port_counters::id, 1));
    bring_up();
    EXPECT_TRUE(exchange(request));
    request.qkey = 1;
    EXPECT_FALSE(exchange(request));
    EXPECT_EQ(info::qkey_violations.of(b.info), 1);
    request.qkey = ib::general_services_qkey;
    request.pkey = 0x8005;
    EXPECT_FALSE(exchange(request));
    EXPECT_EQ(info::pkey_violations.of(b.info), 1);

    set_port(to_left, 1, info::enforces_inbound, true);
    EXPECT_FALSE(exchange(request));
    EXPECT_EQ(counter(left.port_at(1), ib::port_counter::receive_constraint_errors), 1);
    request.pkey = 0x7fff;
    EXPECT_TRUE(exchange(request));
    set_port(to_right, 2, info::state, port_state::down);
    EXPECT_FALSE(exchange(request));
    EXPECT_EQ(counter(right.port_at(2), ib::port_counter::transmit_discards), 1);
}

TEST_F(line, ends_a_route_that_loops_or_is_missing) {
    bring_up();
    set_routes(to_right, {4, 4, 0, 4});
    EXPECT_EQ(hca::walk(net.wiring(), a.id, {lid(4), ib::default_pkey}).fate,
              hca::route_fate::loops);
    EXPECT_EQ(hca::walk(net.wiring(), a.id, {lid(9), ib::default_pkey}).fate,
              hca::route_fate::no_route);
}

TEST_F(line, multicast_follows_its_tables_unless_it_is_open) {
    bring_up();
    const auto copies_at_b = [&] {
        unsigned copies = 0;
        hca::walk_multicast(net.wiring(), a.id, {lid(0xc000), ib::default_pkey},
                            hca::route_start::sent,
                            [&](hca::route_end end) { copies += end.port == &b.wired ? 1 : 0; });
        return copies;
    };
    const auto list_ports = [&](const path& way, std::uint16_t mask) {
        try_set(way, ib::multicast_forwarding_table::id, 0,
                [mask](auto bytes) { ib::multicast_forwarding_table::entry.set(bytes, mask); });
    };
    list_ports(to_left, 1 << 1 | 1 << 3);
    EXPECT_EQ(copies_at_b(), 0);
    net.set_open_multicast(true);
    EXPECT_EQ(copies_at_b(), 1);
    net.set_open_multicast(false);
    list_ports(to_right, 1 << 2 | 1 << 4);
    EXPECT_EQ(copies_at_b(), 1);
}

TEST_F(line, counts_on_each_port_of_the_route_and_resets_what_is_selected) {
    using enum ib::port_counter;
    bring_up();
    port& middle = right.port_at(4);
    const std::uint64_t packets = counter(middle, receive_packets);
    const std::uint64_t words = counter(middle, transmit_data);
    get(to_b, ib::node_info::id);
    EXPECT_EQ(counter(middle, receive_packets), packets + 1);
    EXPECT_EQ(counter(middle, transmit_data), words + 72);

    network::count(middle, symbol_errors, 70'000);
    network::count(middle, buffer_overruns, 3);
    network::count(middle, transmit_data, 1ULL << 40);
    EXPECT_EQ(counter(middle, symbol_errors), 0xffff);
    EXPECT_EQ(counter(middle, transmit_data), 0xffff'ffff);
    ib::mad reset = counters_request(mad_method::set, ib::port_counters::id, 4);
    ib::port_counters::selected.set(reset.payload(), 1 | 1 << 12);
    EXPECT_EQ(net.ask_locally(middle, reset).status(), mad_status::success);
    EXPECT_EQ(counter(middle, symbol_errors), 0);
    EXPECT_EQ(counter(middle, transmit_data), 0);
    EXPECT_EQ(counter(middle, buffer_overruns), 3);
    EXPECT_EQ(counter(middle, link_integrity_errors), 0);

    const auto extended = [&](std::uint8_t number) {
        return net.ask_locally(
            middle, counters_request(mad_method::get, ib::extended_port_counters::id, number));
    };
    EXPECT_EQ(ib::extended_port_counters::place_of(0).of(extended(4).payload()),
              words + 72 + (1ULL << 40));
    EXPECT_EQ(extended(21).status(), mad_status::invalid_value);
}

TEST_F(line, hands_a_remote_cable_what_leaves_and_takes_what_enters) {
    port& gate = right.port_at(9);
    std::vector<management_datagram> gone;
    net.attach_remote(gate, [&](const management_datagram& leaving) { gone.push_back(leaving); });
    net.set_far_end_ready(gate, true);
    EXPECT_FALSE(
        exchange(ib::make_directed_smp(mad_method::get, ib::node_info::id, 0, path{1, 3, 9})));
    ASSERT_EQ(gone.size(), 1);
    EXPECT_EQ(ib::smp_header::hop_pointer.of(gone[0].mad), 3);
    net.inject(gate, gone[0].reply(ib::make_response(gone[0].mad)));
    net.deliver_queued();
    ASSERT_EQ(arrived.size(), 1);
    EXPECT_EQ(arrived[0].at, &a);
}

// Each MAD is valid up to a random point, so that every decoder is reached.
ib::mad random_mad(std::mt19937_64& random) {
    constexpr std::array<std::uint16_t, 15> attributes{
        1, 0x10, 0x11, 0x12, 0x14, 0x15, 0x15, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1b, 0x1d, 0xff90};
    constexpr std::array<std::uint8_t, 3> way{1, 3, 2};
    constexpr std::array classes{ib::mad_class::subnet_directed_route,
                                 ib::mad_class::subnet_lid_routed, ib::mad_class::performance};
    constexpr std::array methods{mad_method::get, mad_method::set, mad_method::set,
                                 mad_method::trap_repress};
    const auto one_of = [&](const auto& choices) { return choices.at(random() % choices.size()); };
    // NOLINTNEXTLINE(misc-redundant-expression): each call gives other bits
    const auto sparse = [&] { return random() & random() & random() & random(); };
    ib::mad made =
        ib::make_mad(one_of(classes), 1, one_of(methods), ib::mad_attribute{one_of(attributes)},
                     static_cast<std::uint32_t>(sparse() & one_of(std::array{7U, 0x30303U, ~0U})));
    if (made.is_directed()) {
        made = ib::make_directed_smp(made.method(), made.attribute(), made.modifier(),
                                     std::span{way}.first(random() % 4));
    }
    const bool is_dense = random() % 4 == 0;
    for (std::uint8_t& byte : made.payload()) {
        byte = static_cast<std::uint8_t>(is_dense ? random() : sparse());
    }
    for (std::uint64_t flips = random() % 4; flips != 0; --flips) {
        made.at(random() % made.size()) ^= static_cast<std::uint8_t>(random());
    }
    return made;
}

TEST(agents, survive_any_mad_and_keep_links_consistent) {
    const unsigned count = test::long_run() ? 100'000 : 400;
    EXPECT_TRUE(rc::check([count](std::uint64_t seed) {
        two_hops subnet;
        subnet.bring_up();
        std::mt19937_64 random{seed};
        for (unsigned sent = 0; sent < count; ++sent) {
            const ib::mad request = random_mad(random);
            const auto datagram = management_datagram::to(
                random() % 2 == 0 ? ib::permissive_lid : lid(static_cast<unsigned>(random() % 6)),
                request);
            port& end = (random() % 2 == 0 ? subnet.left : subnet.b.owner).ports.front();
            subnet.net.send(subnet.a, datagram);
            subnet.net.inject(subnet.right.port_at(4), datagram);
            RC_ASSERT(subnet.net.ask_locally(end, request).is_response());
            subnet.net.deliver_queued();
            RC_ASSERT(subnet.net.is_quiet());
            subnet.arrived.clear();
        }
        for (node& each : subnet.net.nodes()) {
            for (const port& end : each.ports) {
                RC_ASSERT(end.wired.state.get() == end.state());
                if (end.peer != nullptr) {
                    RC_ASSERT(end.peer->has_link() == end.has_link());
                    RC_ASSERT(end.peer->rate() == end.rate());
                }
            }
        }
        for (const event& logged : subnet.log.after(0)) {
            RC_ASSERT(logged.kind == "link");
        }
    }));
}

TEST_F(line, names_a_port_by_name_description_or_guid) {
    EXPECT_EQ(&net.port_named("b:1"), &b);
    EXPECT_EQ(&net.port_named("bee:1"), &b);
    EXPECT_EQ(&net.port_named((std::ostringstream{} << "0x" << std::hex << b.guid << ":1").str()),
              &b);
    for (const char* wrong : {"b", "b:", "b:2", "b:0", "b:-1", "b:1x", "c:1", "0x:1", ":1"}) {
        EXPECT_THROW(std::ignore = net.port_named(wrong), std::system_error) << wrong;
    }
}

TEST(default_fabric, grows_switches_for_ten_thousand_hosts_within_reach_of_directed_routes) {
    os::event_loop loop;
    event_log log;
    hca::fabric_memory memory{hca::fabric_memory::create()};
    network net{loop, log, memory.state(), 1};
    std::map<const node*, unsigned> depths{{&net.first_switch(), 0}};
    for (unsigned index = 0; index < 10'000; ++index) {
        const node& host = net.add_cabled_host({.name = std::to_string(index)});
        const node& hub = host.ports[0].peer->owner;
        ASSERT_EQ(&host.ports[1].peer->owner, &hub);
        if (!depths.contains(&hub)) {
            depths[&hub] = depths.at(&hub.ports[1].peer->owner) + 1;
            ASSERT_LT(2 * (depths[&hub] + 1), ib::smp_header::max_hops);
        }
    }
    EXPECT_EQ(memory.state().host_count.get(), 0);

    hca::fabric_memory other_memory{hca::fabric_memory::create()};
    network other{loop, log, other_memory.state(), 2};
    EXPECT_EQ(net.find_node(other.first_switch().guid), nullptr);
}

} // namespace
} // namespace uhca::subnet
