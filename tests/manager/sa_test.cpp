// The built-in SA as a host sees it, and the SA client.

#include "manager/rig.h"

#include <rapidcheck.h>

namespace uhca::test {
namespace {

using enum ib::mad_method;
using ib::mad_status;
using ib::sa::member_record;
using ib::sa::node_record;
using ib::sa::path_record;
using ib::sa::port_record;
using ib::sa::selector;
using subnet::member_query;
using subnet::path_query;
namespace refusal = ib::sa::status;
namespace join = ib::sa::join;

constexpr std::uint8_t mtu_1024 = 3;
constexpr std::uint8_t mtu_2048 = 4;
constexpr std::uint8_t mtu_4096 = 5;
constexpr ib::link_rate ddr{.speed = ib::link_speed::ddr};
constexpr ib::gid some_group = ib::make_gid(0xff12'0000'0000'0000, 1);
constexpr ib::gid broadcast = ib::sa::broadcast_gid(ib::default_pkey);
constexpr ib::gid nobody = ib::make_gid(ib::default_subnet_prefix, 0xdead);

template <typename Record>
struct answer {
    mad_status status;
    std::vector<Record> records;
};

// Three switches in a row. The first two are joined at 20 Gb/s, and the others at 10.
class sa : public testing::Test {
protected:
    sa() {
        fabric.cable(left, middle, ddr);
        fabric.cable(middle, right);
        loop.settle();
    }

    std::vector<std::uint8_t> exchange(const ib::mad& request) {
        std::optional<std::vector<std::uint8_t>> whole;
        agent.request({.lid = a.sm_lid()}, request, {.timeout = patience},
                      [&](const subnet::received_mad* response) {
                          whole.emplace();
                          if (response != nullptr) {
                              whole->assign(response->whole.begin(), response->whole.end());
                          }
                      });
        if (!loop.run_until([&] { return whole.has_value(); }) || !whole || whole->empty()) {
            throw std::runtime_error("the SA does not answer");
        }
        return *whole;
    }

    template <typename Record>
    answer<Record> ask(const ib::mad& request) {
        const std::vector<std::uint8_t> whole = exchange(request);
        answer<Record> found{ib::mad_header::status.of(whole), {}};
        const std::size_t end =
            request.method() == get_table ? whole.size() : ib::sa::header::size + sizeof(Record);
        for (std::size_t at = ib::sa::header::size; found.status == mad_status::success && at < end;
             at += sizeof(Record)) {
            EXPECT_EQ(ib::sa::header::record_words.of(whole) * 8U, sizeof(Record));
            std::copy_n(&whole.at(at), sizeof(Record), found.records.emplace_back().begin());
        }
        return found;
    }
    template <typename Record>
    answer<Record> ask(ib::mad_method method, const ib::sa::query<Record>& wanted) {
        return ask<Record>(wanted.as_mad(method));
    }
    template <typename Record>
    Record one(const ib::sa::query<Record>& wanted, ib::mad_method method = get) {
        return ask(method, wanted).records.at(0);
    }

    static path_query between(const port& from, const port& to) {
        return path_query{}.with(path_record::sgid, from.gid()).with(path_record::dgid, to.gid());
    }
    static member_query joining(const port& member, const ib::gid& mgid,
                                std::uint8_t state = join::full_member) {
        return member_query{}
            .with(member_record::mgid, mgid)
            .with(member_record::port_gid, member.gid())
            .with(member_record::join_state, state);
    }
    static member_query creating(const port& member, const ib::gid& mgid,
                                 std::uint8_t state = join::full_member) {
        return joining(member, mgid, state)
            .with(member_record::qkey, 7)
            .with(member_record::pkey, ib::default_pkey)
            .with(member_record::service_level, 0)
            .with(member_record::flow_label, 0)
            .with(member_record::traffic_class, 0);
    }

    std::uint8_t join_state_of(const port& member, const ib::gid& mgid) {
        loop.settle();
        const auto found = ask(get, member_query{}
                                        .with(member_record::mgid, mgid)
                                        .with(member_record::port_gid, member.gid()));
        return found.records.empty() ? 0 : member_record::join_state.of(found.records.front());
    }

    // Whom the switches' tables deliver to, and over how many links.
    std::pair<std::multiset<const hca::wired_port*>, std::size_t> multicast(const port& from,
                                                                            ib::lid mlid) {
        fabric.network.set_open_multicast(false);
        std::multiset<const hca::wired_port*> reached;
        std::size_t links = 0;
        hca::walk_multicast(
            fabric.network.wiring(), from.id, {mlid, ib::default_pkey}, hca::route_start::sent,
            [&](const hca::route_end& end) { reached.insert(end.port); },
            [&](const hca::wired_port& /*out*/, const hca::wired_port* /*in*/) {
                return ++links != 0;
            });
        return {reached, links};
    }

    driven_loop loop;
    modelled_fabric fabric{loop};
    node& left = fabric.add_switch(40);
    node& middle = fabric.add_switch(40);
    node& right = fabric.add_switch(40);
    port& a = fabric.add_host(left, {.mtu = mtu_4096}, ddr);
    port& b = fabric.add_host(middle, {.description = "host b", .mtu = mtu_4096}, ddr);
    port& far = fabric.add_host(right, {}, ddr);
    port& tavor = fabric.add_host(right, {.chip = hw::chip::tavor});
    port& slow = fabric.add_host(right, {}, {.width = ib::link_width::x1});
    subnet::mad_agent agent{fabric.mads,
                            a,
                            {.management_class = ib::mad_class::subnet_administration,
                             .class_version = ib::sa::class_version,
                             .rmpp = subnet::rmpp_role::layer}};
};

TEST_F(sa, a_path_has_the_least_mtu_and_rate_on_its_way) {
    const auto limits = [&](const port& to) {
        const path_record path = one(between(a, to));
        EXPECT_EQ(path_record::dlid.of(path), to.lid());
        EXPECT_EQ(path_record::slid.of(path), a.lid());
        EXPECT_EQ(path_record::pkey.of(path), ib::default_pkey);
        EXPECT_TRUE(path_record::reversible.of(path));
        return std::pair{path_record::mtu.of(path), megabits_of(path_record::rate.of(path))};
    };
    EXPECT_EQ(limits(a), std::pair(mtu_4096, 20'000U));
    EXPECT_EQ(limits(b), std::pair(mtu_4096, 20'000U));
    EXPECT_EQ(limits(far), std::pair(mtu_2048, 10'000U));
    EXPECT_EQ(limits(slow), std::pair(mtu_2048, 2'500U));
}

TEST_F(sa, a_tavor_at_either_end_gets_mtu_1024_unless_more_is_demanded) {
    EXPECT_EQ(path_record::mtu.of(one(between(a, tavor))), mtu_1024);
    EXPECT_EQ(path_record::mtu.of(one(between(tavor, a))), mtu_1024);
    const auto above = between(a, tavor)
                           .with(path_record::mtu_selector, selector::greater)
                           .with(path_record::mtu, mtu_1024);
    EXPECT_EQ(path_record::mtu.of(one(above)), mtu_2048);
}

TEST_F(sa, selectors_narrow_a_path_or_rule_it_out) {
    const auto with_mtu = [&](selector how, std::uint8_t mtu) {
        const auto found = ask(
            get, between(a, far).with(path_record::mtu_selector, how).with(path_record::mtu, mtu));
        return found.records.empty() ? 0 : path_record::mtu.of(found.records.front());
    };
    EXPECT_EQ(with_mtu(selector::less, mtu_2048), mtu_1024);
    EXPECT_EQ(with_mtu(selector::less, 1), 0);
    EXPECT_EQ(with_mtu(selector::exactly, 2), 2);
    EXPECT_EQ(with_mtu(selector::exactly, mtu_4096), 0);
    EXPECT_EQ(with_mtu(selector::greater, 1), mtu_2048);
    EXPECT_EQ(with_mtu(selector::greater, mtu_2048), 0);
    EXPECT_EQ(with_mtu(selector::best, 1), mtu_2048);

    const auto with_rate = [&](selector how, ib::sa::rate rate) {
        const auto found = ask(
            get,
            between(a, far).with(path_record::rate_selector, how).with(path_record::rate, rate));
        return found.records.empty() ? 0 : megabits_of(path_record::rate.of(found.records.front()));
    };
    EXPECT_EQ(with_rate(selector::less, ib::sa::rate::gbps_10), 5'000U);
    EXPECT_EQ(with_rate(selector::greater, ib::sa::rate_within(5'000)), 10'000U);
    EXPECT_EQ(with_rate(selector::exactly, ib::sa::rate::gbps_20), 0U);
}

TEST_F(sa, paths_are_found_by_lid_and_in_tables) {
    const auto by_lid =
        path_query{}.with(path_record::slid, a.lid()).with(path_record::dlid, far.lid());
    EXPECT_EQ(one(by_lid), one(between(a, far)));
    const auto from_a = path_query{}.with(path_record::sgid, a.gid());
    EXPECT_EQ(ask(get_table, from_a).records.size(), 8U);
    EXPECT_EQ(ask(get_table, path_query{}).records.size(), 64U);
    EXPECT_EQ(ask(get, from_a).status, refusal::too_many_records);
    EXPECT_EQ(path_record::dlid.of(one(path_query{from_a}.with(path_record::dgid, broadcast))),
              ib::lid{0xc000});
}

TEST_F(sa, a_path_that_does_not_exist_gets_the_proper_status) {
    EXPECT_EQ(ask(get, between(a, b).with(path_record::dgid, nobody)).status, refusal::invalid_gid);
    EXPECT_EQ(ask(get, between(a, b).with(path_record::dlid, far.lid())).status,
              refusal::no_records);
    const auto other_partition = between(a, b).with(path_record::pkey, 0x8001);
    EXPECT_EQ(ask(get, other_partition).status, refusal::no_records);
    const auto table = ask(get_table, other_partition);
    EXPECT_EQ(table.status, mad_status::success);
    EXPECT_TRUE(table.records.empty());
    fabric.network.set_plugged(b, false);
    loop.settle();
    EXPECT_EQ(ask(get, between(a, b)).status, refusal::invalid_gid);
}

TEST_F(sa, nodes_and_ports_match_on_any_component) {
    EXPECT_EQ(ask(get_table, ib::sa::query<node_record>{}).records.size(), 8U);
    const node_record of_b = one(ib::sa::query<node_record>{}.with(node_record::lid, b.lid()));
    EXPECT_EQ(ib::node_info::port_guid.of(node_record::node_info.of(of_b)), b.guid);
    for (const unsigned unique :
         {7U, 8U, 14U}) { // the node's GUID, the port's, and the description
        EXPECT_EQ(one(ib::sa::query<node_record>{of_b, 1U << unique}), of_b);
    }
    EXPECT_EQ(ask(get_table, ib::sa::query<node_record>{of_b, 1U << 4}).records.size(), 5U); // HCAs

    const auto on_left = ib::sa::query<port_record>{}.with(port_record::lid, left.ports[0].lid());
    EXPECT_EQ(ask(get_table, on_left).records.size(), 41U);
    const port_record of_slow =
        one(ib::sa::query<port_record>{}.with(port_record::lid, slow.lid()));
    EXPECT_EQ(ask(get_table, ib::sa::query<port_record>{of_slow, 1U << 13}).records.size(),
              2U); // 1X
}

TEST_F(sa, ports_are_found_by_a_capability_that_has_changed) {
    ib::sa::query<port_record> wanted{.components = 1U << 7};
    ib::port_info::capabilities.set(port_record::port_info.in(wanted.record),
                                    ib::port_capability::device_management);
    ib::mad request = wanted.as_mad(get_table);
    ib::mad_header::modifier.set(request, 1U << 31);
    EXPECT_TRUE(ask<port_record>(request).records.empty());
    fabric.network.set_capabilities(far, ib::port_capability::device_management, true);
    loop.settle();
    EXPECT_EQ(port_record::lid.of(ask<port_record>(request).records.at(0)), far.lid());
}

TEST_F(sa, other_requests_get_the_standard_status) {
    const auto status_of = [&](ib::mad_method method, std::uint16_t attribute) {
        return ib::mad_header::status.of(
            exchange(ib::make_mad(ib::mad_class::subnet_administration, ib::sa::class_version,
                                  method, ib::mad_attribute{attribute})));
    };
    EXPECT_EQ(status_of(get, 1), mad_status::success);                        // ClassPortInfo
    EXPECT_EQ(status_of(get_table, 0x31), mad_status::unsupported_attribute); // ServiceRecord
    EXPECT_EQ(status_of(set, 0x35), mad_status::unsupported_attribute);       // PathRecord
    EXPECT_EQ(status_of(get_multi, 0x3a), mad_status::unsupported_method);
}

TEST_F(sa, the_broadcast_group_exists_with_mtu_2048_and_outlasts_its_members) {
    const auto named = member_query{}.with(member_record::mgid, broadcast);
    const member_record group = one(named);
    EXPECT_EQ(member_record::mtu.of(group), mtu_2048);
    EXPECT_EQ(member_record::qkey.of(group), 0xb1bU);
    EXPECT_EQ(member_record::mlid.of(one(joining(tavor, broadcast), set)),
              member_record::mlid.of(group));
    EXPECT_EQ(ask(ib::mad_method::remove, joining(tavor, broadcast)).status, mad_status::success);
    EXPECT_EQ(one(named), group);
}

TEST_F(sa, a_group_reaches_its_receiving_members_once_and_uses_no_other_link) {
    using reached = std::multiset<const hca::wired_port*>;
    const ib::lid mlid = member_record::mlid.of(one(creating(far, some_group), set));
    one(joining(tavor, some_group, join::non_member), set);
    EXPECT_EQ(multicast(far, mlid), std::pair(reached{&tavor.wired}, std::size_t{2}));

    one(joining(a, some_group, join::send_only_non_member), set);
    EXPECT_EQ(multicast(a, mlid).first, (reached{&far.wired, &tavor.wired}));
    EXPECT_EQ(multicast(far, mlid).first, reached{&tavor.wired});

    fabric.cable(left, right);
    fabric.network.set_plugged(fabric.cable(left, right), false);
    fabric.network.set_plugged(tavor, false);
    loop.settle();
    EXPECT_EQ(multicast(a, mlid), std::pair(reached{&far.wired}, std::size_t{3}));

    // The last full member takes the group with it.
    one(joining(far, some_group), ib::mad_method::remove);
    EXPECT_EQ(multicast(a, mlid), std::pair(reached{}, std::size_t{1}));
    EXPECT_EQ(ask(get, member_query{}.with(member_record::mgid, some_group)).status,
              refusal::no_records);
}

TEST_F(sa, joins_and_leaves_are_refused_with_the_proper_status) {
    const auto status_of = [&](const member_query& wanted) { return ask(set, wanted).status; };
    EXPECT_EQ(status_of(joining(a, some_group)), refusal::insufficient_components);
    EXPECT_EQ(status_of(creating(a, some_group, join::non_member)), refusal::invalid_request);
    EXPECT_EQ(status_of(creating(a, nobody)), refusal::invalid_request);
    EXPECT_EQ(status_of(creating(a, some_group).with(member_record::pkey, 0x8001)),
              refusal::invalid_request);
    EXPECT_EQ(status_of(creating(a, some_group).with(member_record::port_gid, nobody)),
              refusal::invalid_request);
    EXPECT_EQ(status_of(creating(a, broadcast)), refusal::invalid_request); // another Q_Key
    EXPECT_EQ(status_of(joining(slow, broadcast)), refusal::invalid_request);
    EXPECT_TRUE(
        fabric.has_logged("refused for its rate: the group needs 10 Gb/s and the port has 2.5"));
    EXPECT_EQ(ask(ib::mad_method::remove, joining(a, broadcast)).status, refusal::invalid_request);
}

TEST_F(sa, it_names_groups_until_the_switches_tables_are_full) {
    std::set<ib::gid, bool (*)(const ib::gid&, const ib::gid&)> names{
        [](const ib::gid& one, const ib::gid& other) { return one[3].value() < other[3].value(); }};
    member_record last{};
    for (int group = 1; group < 1024; ++group) {
        last = one(creating(far, {}), set);
        names.insert(member_record::mgid.of(last));
    }
    EXPECT_EQ(names.size(), 1023U);
    EXPECT_EQ(ask(set, creating(far, {})).status, refusal::no_resources);
    EXPECT_EQ(multicast(tavor, member_record::mlid.of(last)).first.count(&far.wired), 1U);
}

TEST_F(sa, any_request_is_answered_and_harms_no_route) {
    const std::array<ib::gid, 6> gids{a.gid(),   far.gid(),  slow.gid(),
                                      broadcast, some_group, ib::gid{}};
    const path_record before = one(between(a, far));
    EXPECT_TRUE(rc::check([&] {
        for (int round = 0; round < 30; ++round) {
            const auto method =
                *rc::gen::element(get, set, set, get_table, get_multi, ib::mad_method::remove);
            ib::mad request =
                ib::make_mad(ib::mad_class::subnet_administration, ib::sa::class_version, method,
                             ib::mad_attribute{*rc::gen::element<std::uint16_t>(
                                 1, 0x11, 0x12, 0x35, 0x35, 0x38, 0x38, 0x38, 0xffff)},
                             *rc::gen::arbitrary<std::uint32_t>());
            if (*rc::gen::arbitrary<bool>()) {
                std::ranges::copy(creating(a, some_group).record, request.payload().begin());
            }
            const std::size_t first_gid = request.attribute() == path_record::attribute ? 8 : 0;
            for (const std::size_t at : {first_gid, first_gid + 16}) {
                ib::mad_gid_field<0>{}.set(request.payload().subspan(at),
                                           *rc::gen::elementOf(gids));
            }
            for (int bytes = *rc::gen::inRange(0, 12); bytes > 0; --bytes) {
                request.payload()[*rc::gen::inRange(0, 72)] =
                    static_cast<std::uint8_t>(*rc::gen::inRange(0, 256));
            }
            ib::sa::header::components.set(
                request, *rc::gen::arbitrary<std::uint64_t>() |
                             (*rc::gen::arbitrary<bool>() ? creating(a, {}).components : 0));
            RC_ASSERT(ib::mad_header::method.of(exchange(request)) == ib::response_to(method));
        }
        RC_ASSERT(one(between(a, far)) == before);
    }));
}

class sa_client : public sa {
protected:
    int find_path(port& from, const ib::gid& to, std::chrono::milliseconds timeout = patience) {
        int outcome = -1;
        const auto ticket =
            fabric.sa.find_path(from, path_query{}.with(path_record::dgid, to), timeout,
                                [&](int error, const path_record& path) {
                                    outcome = error;
                                    EXPECT_TRUE(error != 0 || path_record::dgid.of(path) == to);
                                });
        EXPECT_EQ(outcome, -1);
        EXPECT_TRUE(loop.run_until([&] { return outcome != -1; }));
        return outcome;
    }

    subnet::sa_client::ticket join(port& member, const member_query& wanted) {
        return fabric.sa.join_like_broadcast(
            member, ib::default_pkey, wanted,
            [this](int error, const member_record&) { outcomes.push_back(error); });
    }

    std::vector<int> outcomes;
};

TEST_F(sa_client, a_path_query_that_fails_says_why) {
    EXPECT_EQ(find_path(b, far.gid()), 0);
    EXPECT_EQ(find_path(b, nobody), EINVAL);
    EXPECT_TRUE(fabric.has_logged(
        "SA query for a path to fe80::dead refused on port 1: the SA does not know the GID"));

    fabric.network.mark_link(b, true);
    fabric.network.link_filter = [](port&, subnet::management_datagram&) { return false; };
    EXPECT_EQ(find_path(b, nobody, glance), ETIMEDOUT);
    EXPECT_TRUE(fabric.has_logged("SA query for a path to fe80::dead timed out"));

    fabric.network.set_plugged(b, false);
    EXPECT_EQ(find_path(b, far.gid()), ENETDOWN);
}

TEST_F(sa_client, a_dropped_ticket_hears_nothing_and_leaves_nothing) {
    for (int turns = 0; turns < 12; ++turns) {
        auto query =
            fabric.sa.find_path(b, between(b, far), patience,
                                [&](int error, const path_record&) { outcomes.push_back(error); });
        auto membership = join(b, joining(b, some_group));
        for (int turn = 0; turn < turns; ++turn) {
            loop.io().restart();
            loop.io().poll_one();
        }
        query = membership = nullptr;
        outcomes.clear();
        EXPECT_EQ(join_state_of(b, some_group), 0);
        EXPECT_TRUE(outcomes.empty());
    }
}

TEST_F(sa_client, each_join_state_lasts_until_its_last_ticket) {
    auto first = join(b, joining(b, some_group));
    auto second = join(b, joining(b, some_group));
    auto sender = join(b, joining(b, some_group, join::send_only_full_member));
    EXPECT_EQ(join_state_of(b, some_group), join::full_member | join::send_only_full_member);
    EXPECT_EQ(outcomes, std::vector(3, 0));
    first.reset();
    EXPECT_EQ(join_state_of(b, some_group), join::full_member | join::send_only_full_member);
    second.reset();
    EXPECT_EQ(join_state_of(b, some_group), join::send_only_full_member);
    sender.reset();
    EXPECT_EQ(join_state_of(b, some_group), 0);
}

TEST_F(sa_client, it_joins_again_when_the_link_returns_or_it_is_told_to) {
    fabric.network.set_plugged(b, false);
    const auto ticket = join(b, joining(b, some_group));
    loop.settle();
    fabric.network.set_plugged(b, true);
    EXPECT_EQ(join_state_of(b, some_group), join::full_member);
    one(joining(b, some_group), ib::mad_method::remove);
    fabric.network.publish(b, subnet::port_change::reregister);
    EXPECT_EQ(join_state_of(b, some_group), join::full_member);
    EXPECT_EQ(outcomes, (std::vector{ENETDOWN, 0, 0}));
}

TEST_F(sa_client, a_join_that_is_refused_for_its_rate_or_mtu_says_so) {
    const auto too_slow = join(slow, joining(slow, broadcast));
    one(creating(a, some_group)
            .with(member_record::mtu_selector, selector::exactly)
            .with(member_record::mtu, mtu_4096),
        set);
    const auto too_small = join(far, joining(far, some_group));
    loop.settle();
    EXPECT_EQ(outcomes, std::vector(2, EINVAL));
    EXPECT_TRUE(
        fabric.has_logged("join of port 1 to ff12:401b:ffff::ffff:ffff refused for its rate"));
    EXPECT_TRUE(fabric.has_logged("join of port 1 to ff12::1 refused for its MTU: the group needs "
                                  "4096 bytes and the port has 2048"));
}

} // namespace
} // namespace uhca::test
