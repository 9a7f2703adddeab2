// The InfiniBand CM alone: two managers on a wire that loses and repeats MADs, in simulated time.

#include "cm/communication_manager.h"
#include "support/settings.h"

#include <deque>
#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace uhca::cm {
namespace {

using namespace std::chrono_literals;
using state = connection::state;
using story = std::vector<std::string>;

constexpr service_id service{0x1234};
constexpr std::array<std::uint8_t, 3> greeting{7, 8, 9};

ib::gid gid_of(unsigned lid) {
    return ib::make_gid(ib::default_subnet_prefix, 0x100 + lid);
}

path path_between(unsigned from, unsigned to) {
    return {static_cast<ib::lid>(from), static_cast<ib::lid>(to), gid_of(from), gid_of(to)};
}

template <typename Action>
int error_of(Action action) {
    try {
        action();
    } catch (const std::system_error& refusal) {
        return refusal.code().value();
    }
    return 0;
}

class wire {
public:
    // How many copies of a MAD for this LID arrive.
    std::function<unsigned(const ib::mad&, ib::lid)> copies = [](const ib::mad&, ib::lid) {
        return 1U;
    };
    std::map<ib::lid, std::function<void(const subnet::mad_address&, const ib::mad&)>> ports;
    std::vector<ib::mad> sent;

    void carry(ib::lid from, ib::lid to, const ib::mad& packet) {
        sent.push_back(packet);
        for (unsigned left = ports.contains(to) ? copies(packet, to) : 0; left > 0; --left) {
            _under_way.push_back(
                after(1us * left, [=, this] { ports.at(to)({.lid = from}, packet); }));
        }
    }

    os::event_loop::wait after(std::chrono::nanoseconds delay, os::event_loop::action act) {
        auto timer = std::make_shared<bool>();
        _timers.emplace(_now + delay, std::pair{timer, std::move(act)});
        return timer;
    }

    void run_for(std::chrono::nanoseconds time = 1ms) {
        const auto end = _now + time;
        while (!_timers.empty() && _timers.begin()->first <= end) {
            const auto due = _timers.extract(_timers.begin());
            _now = due.key();
            if (!due.mapped().first.expired()) {
                due.mapped().second();
            }
        }
        _now = end;
    }

    template <typename Message>
    void lose(unsigned count = ~0U) {
        copies = [count](const ib::mad& packet, ib::lid) mutable {
            const bool is_lost = packet.attribute() == Message::attribute && count > 0;
            count -= is_lost ? 1 : 0;
            return is_lost ? 0U : 1U;
        };
    }

    template <typename Message>
    [[nodiscard]] std::vector<Message> all() const {
        std::vector<Message> found;
        for (const ib::mad& packet : sent) {
            if (packet.attribute() == Message::attribute) {
                found.push_back(std::get<Message>(decode(packet).value_or(message{})));
            }
        }
        return found;
    }

private:
    std::chrono::nanoseconds _now{};
    std::multimap<std::chrono::nanoseconds, std::pair<std::weak_ptr<void>, os::event_loop::action>>
        _timers;
    std::vector<os::event_loop::wait> _under_way;
};

// Its ports have the LIDs `first` and `first` + 1.
class host final : public adapter {
public:
    host(wire& on, unsigned first) : _wire(on), _first(first) {
        for (const std::uint8_t number : {std::uint8_t{1}, std::uint8_t{2}}) {
            on.ports[lid(number)] = [this, number](const auto& from, const ib::mad& packet) {
                manager.receive({number, from}, packet);
            };
        }
    }

    communication_manager manager{*this, 1};

    [[nodiscard]] std::uint64_t guid() const override { return _first; }
    [[nodiscard]] std::uint8_t port_count() const override { return 2; }
    [[nodiscard]] port_facts port(std::uint8_t number) const override {
        return {true, lid(number), 0, 4, {gid_of(_first + number - 1)}, {ib::default_pkey}};
    }
    void send(const hop& to, const ib::mad& packet) override {
        _wire.carry(lid(to.port), to.peer.lid, packet);
    }
    os::event_loop::wait after(std::chrono::nanoseconds delay,
                               os::event_loop::action act) override {
        return _wire.after(delay, std::move(act));
    }

    [[nodiscard]] leg leg_to(unsigned remote, std::uint8_t number = 1) const {
        return {path_between(_first + number - 1, remote), number};
    }

private:
    [[nodiscard]] ib::lid lid(std::uint8_t number) const {
        return static_cast<ib::lid>(_first + number - 1);
    }

    wire& _wire;
    unsigned _first;
};

// Notes what happens, and answers at once unless it is slow.
struct end final : connection_observer {
    held<connection> link;
    story heard;
    bool is_slow = false;
    std::vector<std::uint8_t> private_data;

    void replied(const reply& answer) override {
        heard.emplace_back("replied");
        private_data.assign(answer.private_data.begin(), answer.private_data.begin() + 3);
        if (!is_slow) {
            link->confirm();
        }
    }
    void established() override { heard.emplace_back("established"); }
    void rejected(const rejection& refusal) override {
        heard.push_back("rejected " + std::to_string(static_cast<int>(refusal.reason)));
        private_data.assign(refusal.private_data.begin(), refusal.private_data.begin() + 3);
    }
    void went_unanswered() override { heard.emplace_back("unanswered"); }
    void disconnected(bool timed_out) override {
        heard.emplace_back(timed_out ? "timed out" : "disconnected");
        link->disconnect();
    }
    void left_time_wait() override { heard.emplace_back("closed"); }
    void path_proposed(const leg& alternate) override {
        heard.push_back("path on port " + std::to_string(alternate.port));
        if (!is_slow) {
            link->answer_path(path_status::loaded);
        }
    }
    void path_answered(std::optional<path_status> status) override {
        heard.push_back(status ? "path " + std::to_string(static_cast<int>(*status)) : "no path");
    }
};

struct rig {
    wire line;
    host near{line, 1};
    host far{line, 11};
    bool server_is_slow = false;
    std::deque<end> clients;
    std::deque<end> servers;
    communication_manager::listening listening = listen();

    communication_manager::listening listen(std::optional<comparison> filter = {},
                                            service_id on = service) {
        return far.manager.listen(
            {on, filter, [this](held<connection> offered, const request& asked) {
                 end& server = servers.emplace_back();
                 server.link = std::move(offered);
                 server.link->observe(server);
                 server.private_data.assign(asked.private_data.begin(),
                                            asked.private_data.begin() + 3);
                 if (!server_is_slow) {
                     server.link->accept({.qpn = 1000 + asked.qp.qpn, .responder_resources = 2},
                                         greeting);
                 }
             }});
    }

    end& dial(std::uint32_t qpn = 5, service_id to = service, std::optional<route> paths = {}) {
        request wanted{.service = to, .qp{.qpn = qpn, .initiator_depth = 3}};
        wanted.private_data.assign(greeting);
        end& client = clients.emplace_back();
        client.link = near.manager.connect(
            paths.value_or(route{near.leg_to(11), {}, ib::default_pkey, 4}), wanted, client);
        return client;
    }

    end& connected() {
        end& client = dial();
        line.run_for();
        client.heard.clear();
        servers.back().heard.clear();
        return client;
    }

    // Whether everything is forgotten in the end.
    [[nodiscard]] bool drains() {
        clients.clear();
        servers.clear();
        line.run_for(100'000h);
        return near.manager.size() == 0 && far.manager.size() == 0;
    }
};

struct protocol : testing::Test, rig {
    void TearDown() override { EXPECT_TRUE(drains()); }
};

TEST_F(protocol, three_messages_connect_and_both_ends_agree) {
    const end& client = dial();
    line.run_for();
    const end& server = servers.at(0);
    EXPECT_EQ(line.sent.size(), 3U);
    EXPECT_EQ(client.heard, story{"replied"});
    EXPECT_EQ(server.heard, story{"established"});
    EXPECT_TRUE(std::ranges::equal(client.private_data, greeting));
    EXPECT_TRUE(std::ranges::equal(server.private_data, greeting));
    const terms& active = client.link->agreed();
    const terms& passive = server.link->agreed();
    EXPECT_EQ(active.remote_qpn, 1005U);
    EXPECT_EQ(passive.remote_qpn, 5U);
    EXPECT_EQ(active.send_psn, passive.receive_psn);
    EXPECT_EQ(active.receive_psn, passive.send_psn);
    EXPECT_EQ(active.initiator_depth, 2);
    EXPECT_EQ(passive.paths.primary.way.remote_lid, ib::lid{1});
    EXPECT_EQ(line.sent[0].transaction(), line.sent[2].transaction());
}

TEST_F(protocol, a_disconnection_ends_in_time_wait_at_both_ends) {
    const end& client = connected();
    client.link->disconnect();
    line.run_for();
    EXPECT_EQ(client.link->now(), state::time_wait);
    EXPECT_EQ(servers[0].link->now(), state::time_wait);
    line.run_for(1min);
    EXPECT_EQ(client.heard, (story{"disconnected", "closed"}));
    EXPECT_EQ(servers[0].heard, client.heard);
}

TEST_F(protocol, disconnections_that_cross_are_reported_once) {
    const end& client = connected();
    client.link->disconnect();
    servers[0].link->disconnect();
    line.run_for();
    EXPECT_EQ(client.heard, story{"disconnected"});
    EXPECT_EQ(servers[0].heard, client.heard);
}

TEST_F(protocol, each_refusal_names_its_reason) {
    const leg good = near.leg_to(11);
    leg wrong_gid = good;
    wrong_gid.way.remote_gid = gid_of(99);
    dial(1, service_id{1});
    dial(2, service, route{wrong_gid, {}, ib::default_pkey, 4});
    dial(3, service, route{good, wrong_gid, ib::default_pkey, 4});
    dial(4, service, route{good, {}, ib::default_pkey, 5});
    dial(5, service, route{good, {}, 0x8005, 4});
    line.run_for();
    story reasons;
    for (const end& client : clients) {
        reasons.push_back(client.heard.at(0));
    }
    EXPECT_EQ(reasons,
              (story{"rejected 8", "rejected 12", "rejected 18", "rejected 26", "rejected 12"}));
    EXPECT_TRUE(servers.empty());
}

TEST_F(protocol, a_lost_rejection_is_repeated_with_its_private_data) {
    server_is_slow = true;
    line.lose<rejection>(1);
    const end& client = dial();
    line.run_for();
    servers.at(0).link->reject(reject_reason::consumer, greeting);
    servers[0].link.reset();
    line.run_for(2s);
    EXPECT_EQ(client.heard, story{"rejected 28"});
    EXPECT_TRUE(std::ranges::equal(client.private_data, greeting));
    EXPECT_EQ(servers.size(), 1U);
}

TEST_F(protocol, too_much_private_data_changes_nothing) {
    server_is_slow = true;
    dial();
    line.run_for();
    connection& offered = *servers.at(0).link;
    const std::array<std::uint8_t, 197> bytes{};
    EXPECT_EQ(error_of([&] { offered.accept({}, bytes); }), EINVAL);
    EXPECT_EQ(error_of([&] { offered.reject({}, std::span{bytes}.first(149)); }), EINVAL);
    EXPECT_EQ(error_of([&] { offered.accept({}, std::span{bytes}.first(196)); }), 0);
}

TEST_F(protocol, a_request_is_sent_sixteen_times_and_then_withdrawn) {
    line.lose<request>();
    const end& client = dial();
    line.run_for(18s);
    EXPECT_EQ(client.heard, story{"unanswered"});
    EXPECT_EQ(line.all<request>().size(), 16U);
    EXPECT_EQ(line.all<rejection>().at(0).reason, reject_reason::timeout);
}

TEST_F(protocol, an_mra_gives_a_slow_program_minutes_at_either_end) {
    server_is_slow = true;
    end& client = dial();
    client.is_slow = true;
    line.run_for(5min);
    ASSERT_EQ(servers.size(), 1U);
    EXPECT_EQ(line.all<receipt>().back().about, subject::request);
    servers[0].link->accept({}, {});
    line.run_for(5min);
    EXPECT_EQ(line.all<receipt>().back().about, subject::reply);
    client.link->confirm();
    line.run_for();
    EXPECT_EQ(servers[0].heard, story{"established"});
}

TEST_F(protocol, a_client_that_leaves_early_is_found_by_its_guid) {
    server_is_slow = true;
    end& client = dial();
    line.run_for();
    client.link.reset();
    line.run_for();
    EXPECT_EQ(servers.at(0).heard, story{"rejected 4"});
}

TEST_F(protocol, data_can_stand_in_for_the_rtu) {
    line.lose<ready_to_use>();
    dial();
    line.run_for();
    connection& passive = *servers.at(0).link;
    passive.assume_established();
    EXPECT_EQ(error_of([&] { passive.assume_established(); }), EISCONN);
    line.run_for(1min);
    EXPECT_EQ(servers[0].heard, story{"established"});
}

TEST_F(protocol, an_unanswered_dreq_times_out) {
    const end& client = connected();
    line.lose<disconnect_request>();
    client.link->disconnect();
    line.run_for(18s);
    EXPECT_EQ(client.heard, story{"timed out"});
}

TEST_F(protocol, a_request_for_a_connected_qp_is_stale_and_ends_the_old_connection) {
    const end& old = connected();
    const end& second = dial();
    line.run_for();
    EXPECT_EQ(second.heard, story{"rejected 10"});
    EXPECT_EQ(old.heard, story{"disconnected"});
    EXPECT_EQ(servers.size(), 1U);
    const end& third = dial();
    line.run_for();
    EXPECT_EQ(third.heard, story{"replied"});
}

TEST_F(protocol, a_reply_with_a_connected_qp_is_stale) {
    connected();
    server_is_slow = true;
    const end& second = dial(6);
    line.run_for();
    servers.at(1).link->accept({.qpn = 1005}, {});
    line.run_for();
    EXPECT_EQ(second.heard, story{"rejected 10"});
    EXPECT_EQ(servers[1].heard, story{"rejected 10"});
    EXPECT_EQ(servers[0].heard, story{"disconnected"});
}

TEST_F(protocol, a_late_copy_of_a_request_makes_no_connection_during_time_wait) {
    connected().link->disconnect();
    line.run_for();
    line.carry(ib::lid{1}, ib::lid{11}, ib::mad{line.sent.front()});
    line.run_for();
    EXPECT_EQ(servers.size(), 1U);
    EXPECT_EQ(line.all<rejection>().at(0).reason, reject_reason::stale_connection);
}

comparison comparing(std::size_t at, std::uint8_t value) {
    comparison filter;
    filter.value.at(at) = value;
    filter.mask.at(at) = 0xff;
    return filter;
}

TEST_F(protocol, two_listens_coexist_only_if_both_compare_and_their_values_differ) {
    listening.reset();
    const auto second_listen = [&](std::optional<comparison> first,
                                   std::optional<comparison> second) {
        const auto kept = listen(first);
        return error_of([&] { std::ignore = listen(second); });
    };
    EXPECT_EQ(second_listen({}, {}), EADDRINUSE);
    EXPECT_EQ(second_listen({}, comparing(0, 1)), EADDRINUSE);
    EXPECT_EQ(second_listen(comparing(0, 1), {}), EADDRINUSE);
    EXPECT_EQ(second_listen(comparing(0, 1), comparing(0, 1)), EADDRINUSE);
    EXPECT_EQ(second_listen(comparing(0, 1), comparing(1, 2)),
              EADDRINUSE); // a request can suit both
    EXPECT_EQ(second_listen(comparing(63, 1), comparing(63, 2)), 0);
}

TEST_F(protocol, the_comparison_chooses_the_listener) {
    listening.reset();
    const auto other =
        far.manager.listen({service, comparing(1, 0), [](auto, const auto&) { FAIL(); }});
    dial();
    line.run_for();
    listening = listen(comparing(1, greeting[1]));
    dial(6);
    line.run_for();
    EXPECT_EQ(clients[0].heard, story{"rejected 8"});
    EXPECT_EQ(clients[1].heard, story{"replied"});
}

TEST_F(protocol, a_lap_survives_a_slow_peer_and_a_lost_apr) {
    const end& client = connected();
    servers[0].is_slow = true;
    line.lose<path_reply>(1);
    client.link->propose_path(near.leg_to(12, 2));
    EXPECT_EQ(error_of([&] { client.link->propose_path(near.leg_to(12, 2)); }), EBUSY);
    line.run_for(1min);
    servers[0].link->answer_path(path_status::loaded);
    line.run_for(2min);
    EXPECT_EQ(servers[0].heard, story{"path on port 2"});
    EXPECT_EQ(client.heard, story{"path 0"});
    EXPECT_EQ(servers[0].link->agreed().paths.alternate.value_or(leg{}).way.remote_lid, ib::lid{2});
}

TEST_F(protocol, a_lap_can_be_refused_or_go_unanswered) {
    const end& client = connected();
    client.link->propose_path(near.leg_to(77, 2));
    line.run_for();
    line.lose<path_request>();
    client.link->propose_path(near.leg_to(12, 2));
    line.run_for(1min);
    EXPECT_EQ(client.heard, (story{"path 8", "no path"}));
    EXPECT_FALSE(client.link->agreed().paths.alternate);
    EXPECT_EQ(client.link->now(), state::established);
}

TEST_F(protocol, a_dreq_finds_the_alternate_path_when_the_first_is_dead) {
    const end& client = connected();
    servers[0].link->propose_path(far.leg_to(2, 2));
    line.run_for();
    line.copies = [](const ib::mad&, ib::lid to) {
        return to == ib::lid{2} || to == ib::lid{12} ? 1U : 0U;
    };
    client.link->disconnect();
    line.run_for();
    EXPECT_EQ(client.heard, (story{"path on port 2", "disconnected"}));
}

TEST_F(protocol, a_lookup_is_answered_once_though_the_answer_is_lost) {
    unsigned inquiries = 0;
    const auto udp = far.manager.listen(
        {.service = service_id{9}, .on_lookup = [&](held<service_inquiry> offered, const auto&) {
             if (++inquiries == 1) {
                 offered->answer(lookup_status::found, 77, 88, greeting);
             }
         }});
    const auto ask = [&](service_id wanted) {
        std::optional<lookup_reply> got;
        const auto lookup = near.manager.look_up(
            near.leg_to(11), {.service = wanted}, [&](const lookup_reply* answer) {
                got = answer != nullptr ? *answer : lookup_reply{.qpn = 1};
            });
        line.run_for(2min);
        return got.value_or(lookup_reply{});
    };
    line.lose<lookup_reply>(2);
    const lookup_reply found = ask(service_id{9});
    EXPECT_EQ(inquiries, 1U);
    EXPECT_EQ(std::tuple(found.qpn, found.qkey, found.private_data[2]),
              std::tuple(77U, 88U, greeting[2]));
    EXPECT_EQ(ask(service_id{9}).status, lookup_status::rejected);
    EXPECT_EQ(ask(service).status, lookup_status::unsupported);
    line.lose<lookup_request>();
    EXPECT_EQ(ask(service_id{9}).qpn, 1U);
}

// The offsets are those of the specification's tables, after the MAD's 24 bytes.
TEST(layout, fields_that_no_other_decoder_here_checks_are_in_place) {
    path way = path_between(0x0102, 0x0304);
    way.flow_label = 0xabcde;
    way.traffic_class = 0x11;
    way.hop_limit = 0x22;
    way.rate = 3;
    way.service_level = 5;
    way.ack_timeout = 19;
    const auto bytes = [](const message& content, std::size_t from, std::size_t count) {
        const ib::mad packet = encode(content, 0);
        const auto part = packet.payload().subspan(from, count);
        return std::vector<int>(part.begin(), part.end());
    };
    const path_request lap{.remote_qpn = 0x123456, .remote_response_time = 18, .alternate = way};
    EXPECT_EQ(bytes(lap, 12, 12), (std::vector{0x12, 0x34, 0x56, 18 << 3, 0, 0, 0, 0, 1, 2, 3, 4}));
    EXPECT_EQ(bytes(lap, 56, 8), (std::vector{0xab, 0xcd, 0xe0, 0x11, 0x22, 3, 0x58, 19 << 3}));
    EXPECT_EQ(bytes(request{.alternate = way}, 132, 8),
              (std::vector{0xab, 0xcd, 0xe0, 3, 0x11, 0x22, 0x58, 19 << 3}));
    EXPECT_EQ(bytes(path_reply{.status = path_status::wrong_qpn}, 8, 2), (std::vector{0, 6}));
    EXPECT_EQ(bytes(receipt{.about = subject::reply, .service_time = 24}, 8, 2),
              (std::vector{0x40, 24 << 3}));
    EXPECT_EQ(bytes(lookup_request{comm_id{1}, 0x8002, service_id{3}}, 3, 13),
              (std::vector{1, 0x80, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3}));
    EXPECT_EQ(bytes(lookup_reply{{}, lookup_status::rejected, 0x040506, service_id{7}, 8}, 4, 20),
              (std::vector{2, 0, 0, 0, 4, 5, 6, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 8}));
}

// Each case is a seed, from which the property draws all that it needs.
void check(const std::function<void(std::mt19937&)>& property) {
    const int rounds = test::long_run() ? 100 : 1;
    EXPECT_TRUE(rc::check([&](std::uint32_t seed) {
        std::mt19937 random{seed ^ static_cast<std::uint32_t>(test::seed())};
        for (int round = 0; round < rounds; ++round) {
            property(random);
        }
    }));
}

ib::mad_attribute some_attribute(std::mt19937& random) {
    return static_cast<ib::mad_attribute>(0x0f + (random() % 13));
}

TEST(fuzz, decoding_keeps_every_bit_that_it_reads) {
    check([](std::mt19937& random) {
        ib::mad packet = encode({}, 0);
        ib::mad_header::attribute.set(packet, some_attribute(random));
        std::ranges::generate(packet.payload(),
                              [&] { return static_cast<std::uint8_t>(random()); });
        const std::optional<message> content = decode(packet);
        RC_ASSERT(content.has_value() == (packet.attribute() >= request::attribute &&
                                          packet.attribute() <= path_reply::attribute));
        if (content) {
            const ib::mad again = encode(*content, 0);
            RC_ASSERT(std::ranges::equal(
                again, packet, [](unsigned ours, unsigned given) { return (ours & ~given) == 0; }));
            RC_ASSERT(std::ranges::equal(again.payload().last(92), packet.payload().last(92)));
            RC_ASSERT(std::ranges::equal(again, encode(decode(again).value_or(message{}), 0)));
        }
    });
}

TEST(fuzz, a_bad_wire_delays_but_never_changes_what_the_programs_hear) {
    check([](std::mt19937& random) {
        rig world;
        // Never three losses in a row of one kind, so that the retries suffice.
        std::map<ib::mad_attribute, unsigned> losses;
        world.line.copies = [&](const ib::mad& packet, ib::lid) {
            unsigned& lost = losses[packet.attribute()];
            const auto count = static_cast<unsigned>(lost == 2 ? 1 : random() % 3);
            lost = count == 0 ? lost + 1 : 0;
            return count;
        };
        const end& client = world.dial();
        world.line.run_for(2min);
        RC_ASSERT(world.servers.size() == 1U);
        const end& server = world.servers[0];
        client.link->propose_path(world.near.leg_to(12, 2));
        world.line.run_for(2min);
        (random() % 2 == 0 ? client : server).link->disconnect();
        world.line.run_for(2min);
        RC_ASSERT(client.heard == (story{"replied", "path 0", "disconnected", "closed"}));
        RC_ASSERT(server.heard ==
                  (story{"established", "path on port 2", "disconnected", "closed"}));
        RC_ASSERT(world.drains());
    });
}

TEST(fuzz, damaged_and_misplaced_messages_leave_nothing_behind) {
    check([](std::mt19937& random) {
        rig world;
        for (std::uint32_t step = 0; step < 60; ++step) {
            if (step % 10 == 0) {
                world.server_is_slow = random() % 2 == 0;
                world.dial(step).is_slow = random() % 2 == 0;
            }
            ib::mad packet = world.line.sent[random() % world.line.sent.size()];
            if (random() % 2 == 0) {
                ib::mad_header::attribute.set(packet, some_attribute(random));
            }
            for (auto changes = random() % 3; changes > 0; --changes) {
                packet[random() % 160] = static_cast<std::uint8_t>(random());
            }
            const bool to_far = random() % 2 == 0;
            world.line.carry(to_far ? ib::lid{1} : ib::lid{11}, to_far ? ib::lid{11} : ib::lid{1},
                             packet);
            world.line.run_for(1ms * (random() % 700));
            if (random() % 8 == 0) {
                world.clients[random() % world.clients.size()].link.reset();
            }
        }
        RC_ASSERT(world.drains());
    });
}

} // namespace
} // namespace uhca::cm
