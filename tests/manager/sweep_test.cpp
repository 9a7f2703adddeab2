// LIDs, routes and elections, judged by the nodes' own state and by the walker that data follows.

#include "manager/rig.h"
#include "subnet/fat_tree.h"
#include "support/settings.h"

#include <rapidcheck.h>

namespace uhca::test {
namespace {

unsigned lid_of(const port& end) {
    return static_cast<unsigned>(end.lid());
}

// How many links lie between `from` and each end port that it is connected to.
std::map<const port*, std::size_t> distances_from(const port& from) {
    std::map<const port*, std::size_t> found{{&from, 0}};
    for (std::deque<const port*> next{&from}; !next.empty(); next.pop_front()) {
        const port& here = *next.front();
        for (const port& out : here.owner.ports) {
            if (out.peer != nullptr && out.has_link() &&
                (here.owner.is_switch() || &out == &from)) {
                const port* far =
                    out.peer->owner.is_switch() ? out.peer->owner.ports.data() : out.peer;
                if (found.emplace(far, found.at(&here) + 1).second) {
                    next.push_back(far);
                }
            }
        }
    }
    return found;
}

// Of all that the first switch is connected to.
verdict routes_are_shortest(modelled_fabric& fabric) {
    for (const auto& [from, unused] : distances_from(fabric.network.first_switch().ports.front())) {
        for (const auto& [to, distance] : distances_from(*from)) {
            const auto route = fabric.route(*from, *to);
            if (!route || route->size() != distance) {
                return verdict{false} << from->name() << " to " << to->name() << " takes "
                                      << (route ? route->size() : 0) << " links, not " << distance;
            }
        }
    }
    return verdict{true};
}

std::map<const port*, unsigned> lids_in(modelled_fabric& fabric) {
    std::map<const port*, unsigned> all;
    for (const port* each : fabric.end_ports()) {
        all[each] = lid_of(*each);
    }
    return all;
}

// A tree of switches with further cables, also parallel ones and loops. Returns one end of each.
std::vector<port*> build_at_random(modelled_fabric& fabric) {
    constexpr unsigned ports = 64;
    std::vector<node*> switches{&fabric.add_switch(ports)};
    std::vector<port*> cables;
    for (int more = *rc::gen::inRange(0, 10); more > 0; --more) {
        node& parent = **rc::gen::elementOf(switches);
        switches.push_back(&fabric.add_switch(ports));
        cables.push_back(&fabric.cable(parent, *switches.back()));
    }
    for (int more = *rc::gen::inRange(0, 14); more > 0; --more) {
        cables.push_back(
            &fabric.cable(**rc::gen::elementOf(switches), **rc::gen::elementOf(switches)));
    }
    for (int more = *rc::gen::inRange(1, 14); more > 0; --more) {
        cables.push_back(&fabric.add_host(**rc::gen::elementOf(switches)));
    }
    return cables;
}

std::size_t smps_during(modelled_fabric& fabric, const std::function<void()>& act) {
    std::size_t count = 0;
    const auto tap =
        fabric.network.taps.add([&](port&, port*, const subnet::management_datagram& datagram) {
            count += datagram.mad.is_response() ? 0 : 1;
        });
    act();
    fabric.loop.settle();
    return count;
}

TEST(sweep, the_default_fabric_has_the_manager_at_lid_1_and_then_each_host) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    for (const unsigned first : {2U, 4U}) {
        node& host = fabric.network.add_cabled_host({.name = fabric.next_name()});
        EXPECT_TRUE(fabric.manager.is_bringing_up(host));
        loop.settle();
        EXPECT_FALSE(fabric.manager.is_bringing_up(host));
        EXPECT_TRUE(loop.runs_dry());
        for (const port& each : host.ports) {
            EXPECT_TRUE(each.is_active());
            EXPECT_EQ(lid_of(each), first + each.number - 1);
            EXPECT_EQ(each.sm_lid(), ib::lid{1});
            EXPECT_EQ(each.pkeys[0], ib::default_pkey);
        }
    }
}

TEST(sweep, without_a_manager_ports_wait_in_init) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    fabric.manager.disable();
    node& host = fabric.network.add_cabled_host({.name = "host"});
    EXPECT_FALSE(fabric.manager.is_bringing_up(host));
    loop.settle();
    EXPECT_EQ(host.port_at(1).state(), ib::port_state::init);
}

TEST(sweep, all_pairs_have_shortest_routes_and_keep_their_lids_as_links_come_and_go) {
    EXPECT_TRUE(rc::check([] {
        driven_loop loop;
        modelled_fabric fabric{loop};
        const std::vector<port*> cables = build_at_random(fabric);
        loop.settle();
        RC_ASSERT(routes_are_shortest(fabric));
        const auto lids = lids_in(fabric);
        for (int round = 0; round < 4; ++round) {
            for (int changes = *rc::gen::inRange(1, 5); changes > 0; --changes) {
                port& end = **rc::gen::elementOf(cables);
                fabric.network.set_plugged(end, end.is_unplugged);
                // The next change may fall anywhere in the sweep that this one causes.
                for (int turns = *rc::gen::inRange(0, 4); turns > 0; --turns) {
                    loop.io().restart();
                    loop.io().poll_one();
                }
            }
            loop.settle();
            const verdict routed = routes_are_shortest(fabric);
            RC_LOG() << routed.message();
            RC_ASSERT(routed);
        }
        RC_ASSERT(lids_in(fabric) == lids);
    }));
}

TEST(sweep, lids_that_ports_already_hold_are_kept_unless_they_clash) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    node& hub = fabric.add_switch(8);
    std::vector<port*> hosts;
    for (const std::uint16_t lid : std::array<std::uint16_t, 5>{0, 1, 4000, 4000, 0xbfff}) {
        hosts.push_back(&fabric.add_host(hub));
        ib::port_info::base_lid.set(hosts.back()->info, ib::lid{lid});
        fabric.network.publish(*hosts.back());
    }
    loop.settle();
    EXPECT_EQ(lid_of(*hosts[1]), 1U);
    EXPECT_EQ(lid_of(*hosts[2]), 4000U);
    EXPECT_EQ(lid_of(*hosts[4]), 0xbfffU);
    EXPECT_TRUE(routes_are_shortest(fabric));
}

TEST(sweep, a_new_host_does_not_get_the_lid_of_one_that_is_unplugged) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    node& hub = fabric.add_switch(8);
    port& first = fabric.add_host(hub);
    loop.settle();
    const unsigned lid = lid_of(first);
    fabric.network.set_plugged(first, false);
    loop.settle();
    const port& second = fabric.add_host(hub);
    loop.settle();
    fabric.network.set_plugged(first, true);
    loop.settle();
    EXPECT_EQ(lid_of(first), lid);
    EXPECT_TRUE(fabric.route(second, first));
}

TEST(sweep, hosts_without_a_switch_and_separate_islands_are_managed) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    node& one = fabric.network.add_node({.name = "one"});
    node& other = fabric.network.add_node({.name = "other"});
    node& hub = fabric.add_switch(4);
    const std::array<std::pair<port*, port*>, 3> pairs{
        {{&one.port_at(1), &other.port_at(1)},
         {&one.port_at(2), &other.port_at(2)},
         {&fabric.add_host(hub), &fabric.add_host(hub)}}};
    fabric.network.connect(one.port_at(1), other.port_at(1));
    fabric.network.connect(one.port_at(2), other.port_at(2));
    for (int round = 0; round < 2; ++round) {
        loop.settle();
        for (const auto& [from, to] : pairs) {
            EXPECT_TRUE(fabric.route(*from, *to) && fabric.route(*to, *from)) << from->name();
            fabric.network.set_plugged(*from, false);
            fabric.network.set_plugged(*from, true);
        }
    }
}

TEST(sweep, what_lies_beyond_63_hops_is_reported_and_left_in_init) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    std::vector<node*> chain{&fabric.add_switch(4)};
    while (chain.size() < 64) {
        chain.push_back(&fabric.add_switch(4));
        fabric.cable(*chain[chain.size() - 2], *chain.back());
    }
    const port& near = fabric.add_host(*chain[62]);
    const port& far = fabric.add_host(*chain[63]);
    loop.settle();
    EXPECT_TRUE(near.is_active());
    EXPECT_EQ(far.state(), ib::port_state::init);
    EXPECT_TRUE(fabric.has_logged("too far away"));
}

TEST(sweep, a_fat_tree_uses_all_its_links_about_evenly) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    load(fabric.network, subnet::make_fat_tree({.hosts = 432, .levels = 3, .radix = 12}));
    loop.settle();
    std::vector<port*> hosts = fabric.end_ports();
    std::erase_if(hosts, [](const port* each) { return each->owner.is_switch(); });
    std::unordered_map<hca::port_id, double> use;
    for (const port* from : hosts) {
        for (const port* to : hosts) {
            const auto route = fabric.route(*from, *to);
            ASSERT_TRUE(route);
            std::ranges::for_each(route.value_or(std::vector<hca::port_id>{}),
                                  [&](auto out) { ++use[out]; });
        }
    }
    for (const node& each : fabric.network.nodes()) {
        for (const port& out : each.ports) {
            if (out.peer != nullptr) {
                // At best every link carries as many routes as a host's own.
                EXPECT_GT(use[out.id], 0.4 * 431) << out.name();
                EXPECT_LT(use[out.id], 1.6 * 431) << out.name();
            }
        }
    }
}

TEST(sweep, one_more_host_costs_a_few_smps_for_each_switch) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    const std::uint64_t hosts = long_run() ? 10'000 : 1000;
    const subnet::topology tree = subnet::make_fat_tree({.hosts = hosts});
    const std::size_t at_first = smps_during(fabric, [&] { load(fabric.network, tree); });
    node* added = nullptr;
    const std::size_t later =
        smps_during(fabric, [&] { added = &fabric.network.add_cabled_host({.name = "added"}); });
    EXPECT_TRUE(fabric.route(added->port_at(2), fabric.network.nodes().front().port_at(1)));
    EXPECT_LT(later, (5 * (tree.nodes.size() - hosts)) + 600);
    EXPECT_LT(later, at_first / 5);
}

TEST(sweep, lost_smps_are_made_up_for) {
    driven_loop loop;
    modelled_fabric fabric{loop};
    node& near = fabric.add_switch(4);
    node& far = fabric.add_switch(4);
    fabric.network.mark_link(fabric.cable(near, far), true);
    fabric.add_host(near);
    fabric.add_host(far);
    // Every attempt at the first table block, so that the manager itself must try again.
    int losses = 5;
    fabric.network.link_filter = [&](port&, subnet::management_datagram& datagram) {
        return datagram.mad.attribute() != ib::linear_forwarding_table::id || losses-- <= 0;
    };
    EXPECT_TRUE(loop.runs_dry());
    EXPECT_LT(losses, 0);
    EXPECT_TRUE(routes_are_shortest(fabric));
}

// Fabrics with two hosts each, which have the same LIDs at first.
class federation : public testing::Test {
protected:
    federation() {
        for (std::uint64_t seed = 1; seed <= 3; ++seed) {
            modelled_fabric& added = fabrics.emplace_back(loop, seed * 0x1234'5678'9abc'def1);
            added.network.add_cabled_host({.name = "a"});
            added.network.add_cabled_host({.name = "b"});
        }
        loop.settle();
    }

    // One master, whom every port knows, and no LID twice.
    bool is_one_subnet(std::initializer_list<std::size_t> members) {
        std::set<unsigned> lids;
        std::set<ib::lid> managers;
        std::size_t masters = 0;
        for (const std::size_t index : members) {
            masters += fabrics[index].manager.role() == "master" ? 1 : 0;
            for (const port* each : fabrics[index].end_ports()) {
                managers.insert(each->sm_lid());
                if (!each->is_active() || !lids.insert(lid_of(*each)).second) {
                    return false;
                }
            }
        }
        return masters == 1 && managers.size() == 1 &&
               lids.contains(static_cast<unsigned>(*managers.begin()));
    }

    // Whether the SA, wherever it is, has a path.
    bool has_path(std::size_t from, std::size_t to) {
        std::optional<int> outcome;
        const auto ticket = fabrics[from].sa.find_path(
            host_in(from), subnet::path_query{}.with(ib::sa::path_record::dgid, host_in(to).gid()),
            8 * glance, [&](int error, const ib::sa::path_record&) { outcome = error; });
        return loop.run_until([&] { return outcome.has_value(); }) && outcome == 0;
    }

    verdict becomes_one_subnet(std::initializer_list<std::size_t> members) {
        return verdict{loop.run_until([&] {
            return is_one_subnet(members) && has_path(*members.begin(), *std::rbegin(members));
        })};
    }

    port& host_in(std::size_t index) { return fabrics[index].network.port_named("a:1"); }

    driven_loop loop;
    std::deque<modelled_fabric> fabrics;
};

TEST_F(federation, two_managers_elect_one_whose_own_ports_keep_their_lids) {
    const std::array before{lids_in(fabrics[0]), lids_in(fabrics[1])};
    const modelled_cable cable{fabrics[0], fabrics[1]};
    ASSERT_TRUE(becomes_one_subnet({0, 1}));
    const std::size_t winner = fabrics[0].manager.role() == "master" ? 0 : 1;
    EXPECT_EQ(lids_in(fabrics[winner]), before.at(winner));
    EXPECT_LT(fabrics[winner].network.first_switch().guid,
              fabrics[1 - winner].network.first_switch().guid);

    const node& late = fabrics[1 - winner].network.add_cabled_host({.name = "late"});
    EXPECT_TRUE(loop.run_until([&] { return !fabrics[1 - winner].manager.is_bringing_up(late); }));
    EXPECT_TRUE(becomes_one_subnet({0, 1}));
}

TEST_F(federation, each_part_of_a_cut_subnet_gets_a_master_and_no_lid_changes) {
    modelled_cable first{fabrics[0], fabrics[1]};
    modelled_cable second{fabrics[1], fabrics[2]};
    ASSERT_TRUE(becomes_one_subnet({0, 1, 2}));
    const auto all_lids = [&] {
        return std::array{lids_in(fabrics[0]), lids_in(fabrics[1]), lids_in(fabrics[2])};
    };
    const auto before = all_lids();

    first.set_whole(false);
    ASSERT_TRUE(becomes_one_subnet({0}) && becomes_one_subnet({1, 2}));
    first.set_whole(true);
    second.set_whole(false);
    ASSERT_TRUE(becomes_one_subnet({0, 1}) && becomes_one_subnet({2}));
    second.set_whole(true);
    ASSERT_TRUE(becomes_one_subnet({0, 1, 2}));
    EXPECT_EQ(all_lids(), before);
}

TEST_F(federation, hosts_that_were_added_during_a_cut_end_up_with_different_lids) {
    modelled_cable cable{fabrics[0], fabrics[1]};
    ASSERT_TRUE(becomes_one_subnet({0, 1}));
    cable.set_whole(false);
    for (const std::size_t index : {0U, 1U}) {
        for (const char* name : {"c", "d", "e"}) {
            fabrics[index].network.add_cabled_host({.name = name});
        }
        ASSERT_TRUE(becomes_one_subnet({index}));
    }
    cable.set_whole(true);
    EXPECT_TRUE(becomes_one_subnet({0, 1}));
}

TEST_F(federation, a_ring_survives_the_loss_of_a_cable) {
    std::array<modelled_cable, 3> ring{
        {{fabrics[0], fabrics[1]}, {fabrics[1], fabrics[2]}, {fabrics[2], fabrics[0]}}};
    ASSERT_TRUE(becomes_one_subnet({0, 1, 2}));
    ring[2].set_whole(false);
    EXPECT_TRUE(becomes_one_subnet({0, 1, 2}));
}

TEST_F(federation, memberships_are_renewed_with_the_manager_that_has_won) {
    using record = ib::sa::member_record;
    const ib::gid mgid = ib::make_gid(0xff12'0000'0000'0000, 7);
    std::vector<subnet::sa_client::ticket> tickets;
    std::array<std::vector<ib::lid>, 2> mlids;
    const auto join = [&](std::size_t index, const ib::gid& group, std::vector<ib::lid>* told) {
        tickets.push_back(fabrics[index].sa.join_like_broadcast(
            host_in(index), ib::default_pkey,
            subnet::member_query{}
                .with(record::mgid, group)
                .with(record::join_state, ib::sa::join::full_member),
            [told](int error, const record& joined) {
                if (error == 0 && told != nullptr) {
                    told->push_back(record::mlid.of(joined));
                }
            }));
        loop.settle();
    };
    join(0, ib::make_gid(0xff12'0000'0000'0000, 8), nullptr);
    join(0, mgid, mlids.data());
    join(1, mgid, &mlids[1]);
    ASSERT_NE(mlids[0].at(0), mlids[1].at(0));

    const modelled_cable cable{fabrics[0], fabrics[1]};
    EXPECT_TRUE(loop.run_until([&] { return mlids[0].back() == mlids[1].back(); }));
}

TEST(sweep, a_node_with_the_guid_of_another_is_left_out) {
    driven_loop loop;
    std::array<modelled_fabric, 2> twins{modelled_fabric{loop}, modelled_fabric{loop}};
    for (modelled_fabric& each : twins) {
        each.network.add_cabled_host({.name = "host"});
    }
    loop.settle();
    const modelled_cable cable{twins[0], twins[1]};
    loop.settle();
    for (modelled_fabric& each : twins) {
        EXPECT_TRUE(each.has_logged("another has its GUID"));
        EXPECT_TRUE(routes_are_shortest(each));
    }
}

} // namespace
} // namespace uhca::test
