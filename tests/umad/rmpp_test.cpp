// RMPP: its two ends on a bad link, and its packets as a program that runs the protocol sees them.

#include "subnet/mad_layer.h"
#include "subnet/rmpp.h"
#include "support/settings.h"
#include "umad/umad_port.h"

#include <deque>
#include <gtest/gtest.h>
#include <random>

namespace uhca::test {
namespace {

namespace header = ib::rmpp_header;
using ib::mad_method;
using ib::rmpp_status;
using ib::rmpp_type;

constexpr ib::mad_class vendor_class{0x33};
constexpr std::size_t headers = 40;
constexpr std::size_t segment_data = 216;

message_bytes data_of(std::size_t size) {
    const std::vector<std::byte> bytes = pattern(size, size);
    const auto* start = reinterpret_cast<const std::uint8_t*>(bytes.data());
    return {start, start + size};
}

message_bytes message_with(std::size_t size, const ib::mad& head) {
    return subnet::make_rmpp_message(head, data_of(size));
}

message_bytes after(std::size_t offset, const message_bytes& message) {
    return {message.begin() + static_cast<std::ptrdiff_t>(offset), message.end()};
}

// Loses, repeats and reorders.
class bad_link {
public:
    explicit bad_link(std::mt19937_64& random) : _random(random) {}

    void send(const ib::mad& packet) {
        for (auto copies = _random() % 8 == 0 ? _random() % 3 : 1; copies > 0; --copies) {
            _queue.insert(_random() % 16 == 0 ? _queue.begin() : _queue.end(), packet);
        }
    }
    [[nodiscard]] std::deque<ib::mad> take() { return std::exchange(_queue, {}); }

private:
    std::mt19937_64& _random;
    std::deque<ib::mad> _queue;
};

void transfer_over_bad_link(std::mt19937_64& random, const message_bytes& message) {
    subnet::rmpp_sender sender{message};
    subnet::rmpp_receiver receiver;
    bad_link forth{random};
    bad_link back{random};
    for (int round = 0; !sender.is_done(); ++round) {
        ASSERT_LT(round, 5000);
        const std::uint32_t before = sender.acknowledged();
        while (const auto segment = sender.next_segment()) {
            ASSERT_EQ(subnet::rmpp_fault_in(*segment), rmpp_status::normal);
            forth.send(*segment);
        }
        for (const ib::mad& segment : forth.take()) {
            if (const auto ack = receiver.take_segment(segment)) {
                back.send(*ack);
            }
        }
        for (const ib::mad& ack : back.take()) {
            ASSERT_EQ(subnet::rmpp_fault_in(ack), rmpp_status::normal);
            ASSERT_EQ(sender.take_ack(ack), rmpp_status::normal);
        }
        if (sender.acknowledged() == before) {
            sender.rewind();
        }
    }
    ASSERT_TRUE(receiver.is_complete());
    EXPECT_EQ(after(header::end, receiver.release()), after(header::end, message));
}

TEST(rmpp_ends, any_message_crosses_a_link_that_loses_repeats_and_reorders) {
    std::mt19937_64 random{seed()};
    for (int round = 0; round < (long_run() ? 5000 : 90) && !HasFailure(); ++round) {
        const std::array classes{vendor_class, ib::mad_class::subnet_administration,
                                 ib::mad_class::device_management};
        const ib::mad head = make_request(classes.at(round % 3), mad_method::set);
        const std::size_t whole_segments = random() % (round % 2 == 0 ? 4 : 150);
        const std::size_t rest = random() % 2 == 0 ? 0 : random() % segment_data;
        transfer_over_bad_link(random,
                               message_with((whole_segments * head.payload().size()) + rest, head));
    }
}

TEST(rmpp_ends, random_headers_never_make_a_message_longer_than_its_segments) {
    std::mt19937_64 random{seed()};
    for (int round = 0; round < (long_run() ? 100'000 : 1000); ++round) {
        subnet::rmpp_receiver receiver;
        subnet::rmpp_sender sender{message_with(500, make_request(vendor_class, mad_method::set))};
        for (int step = 0; step < 20; ++step) {
            ib::mad packet = make_request(vendor_class, mad_method::set);
            header::version.set(packet, 1);
            header::type.set(packet, random() % 2 == 0 ? rmpp_type::data : rmpp_type::ack);
            header::first.set(packet, random() % 3 == 0);
            header::last.set(packet, random() % 5 == 0);
            header::segment.set(packet, static_cast<std::uint32_t>(random() % 5));
            header::payload_length.set(packet,
                                       static_cast<std::uint32_t>(random() >> (random() % 64)));
            if (subnet::rmpp_fault_in(packet) != rmpp_status::normal) {
                continue;
            }
            if (header::type.of(packet) == rmpp_type::data) {
                std::ignore = receiver.take_segment(packet);
            } else if (sender.take_ack(packet) == rmpp_status::normal) {
                ASSERT_LE(header::segment.of(sender.next_segment().value_or(ib::mad{})), 3U);
            }
        }
        ASSERT_LE(receiver.release().size(), headers + (receiver.received() * segment_data));
    }
}

class rmpp : public testing::Test {
protected:
    static agent_options agent(std::uint32_t flags, std::vector<mad_method> methods = {}) {
        return {
            .kind = vendor_class, .methods = std::move(methods), .rmpp_version = 1, .flags = flags};
    }

    umad_port client{1};
    umad_port server{2};
};

TEST_F(rmpp, messages_of_any_length_go_both_ways) {
    const std::uint32_t asker = client.add(agent(0));
    std::ignore = server.add(agent(0, {mad_method::get, mad_method::set}));
    std::uint32_t transaction = 0;
    for (const std::size_t size : {0, 1, 216, 217, 3928, 3929, 65 * 216, 1 << 20}) {
        SCOPED_TRACE(size);
        client.send(asker, server.address(),
                    message_with(size, make_request(vendor_class, mad_method::set, ++transaction)),
                    {.timeout_ms = long_timeout_ms});
        const received request = server.receive();
        EXPECT_TRUE(after(headers, request.bytes) == data_of(size));
        server.reply(request, message_with(size + 100, ib::make_response(request.head())));
        EXPECT_TRUE(after(headers, client.receive().bytes) == data_of(size + 100));
    }
}

TEST_F(rmpp, a_short_read_gets_the_length_and_leaves_the_message) {
    const std::uint32_t asker = client.add(agent(0));
    std::ignore = server.add(agent(0, {mad_method::send}));
    for (const std::uint32_t size : {1000, 5}) {
        client.send(asker, server.address(),
                    message_with(size, make_request(vendor_class, mad_method::send, size)));
        std::ignore =
            client.ask(asker, server.address(), make_request(vendor_class, mad_method::get));
        ASSERT_TRUE(wait_readable(server.fd()));
    }
    message_bytes packet(umad_size() + 1039);
    for (int length : {256, 1039}) {
        EXPECT_EQ(umad_recv(server.fd(), packet.data(), &length, 0), -ENOSPC);
        EXPECT_EQ(length, 1040);
        EXPECT_EQ(packet.at(umad_size() + headers), data_of(1000).front());
    }
    EXPECT_EQ(after(headers, server.receive().bytes), data_of(1000));
    EXPECT_EQ(after(headers, server.receive().bytes), data_of(5));
}

TEST_F(rmpp, long_messages_to_a_reader_that_does_not_read_are_bounded_too) {
    constexpr std::uint32_t sent = 10;
    const std::uint32_t asker = client.add(agent(0));
    const std::uint32_t reader = server.add(agent(0, {mad_method::send}));
    message_bytes message = message_with(1 << 20, make_request(vendor_class, mad_method::send));
    for (std::uint32_t number = 0; number < sent; ++number) {
        ib::mad_header::transaction.set(message, number);
        client.send(asker, server.address(), message);
        // The same id is refused until the transfer has ended.
        ib::mad probe = make_request(vendor_class, mad_method::get, number);
        ib::mad_header::oui.set(probe, 1);
        ASSERT_TRUE(wait_until([&] {
            client.send(asker, server.address(), probe, {.timeout_ms = long_timeout_ms});
            return !client.stays_quiet() &&
                   (client.receive().head().transaction() & UINT32_MAX) == number;
        }));
    }
    server.send(reader, client.address(), make_request(vendor_class, mad_method::get),
                {.timeout_ms = long_timeout_ms});
    std::uint32_t kept = 0;
    while (!server.receive().head().is_response()) {
        ++kept;
    }
    EXPECT_EQ(kept, 8U);
}

// The server runs the protocol by hand, against the layer.
class rmpp_by_hand : public rmpp {
protected:
    [[nodiscard]] received start_sending(std::size_t size, send_options options) const {
        client.send(asker, server.address(),
                    message_with(size, make_request(vendor_class, mad_method::set)), options);
        return server.receive();
    }

    void answer(const received& segment, rmpp_type type, std::uint32_t number,
                std::uint32_t window_last, rmpp_status status = rmpp_status::normal) const {
        ib::mad packet = segment.head();
        ib::mad_header::method.set(packet, mad_method{0x82});
        header::type.set(packet, type);
        header::first.set(packet, false);
        header::status.set(packet, status);
        header::segment.set(packet, number);
        header::window_last.set(packet, window_last);
        server.reply(segment, packet);
    }

    [[nodiscard]] static ib::mad segment(std::uint32_t number) {
        ib::mad packet = make_request(vendor_class, mad_method::send);
        header::version.set(packet, 1);
        header::type.set(packet, rmpp_type::data);
        header::active.set(packet, true);
        header::first.set(packet, number == 1);
        header::segment.set(packet, number);
        return packet;
    }

    std::uint32_t asker = client.add(agent(0, {mad_method::send}));
    std::uint32_t by_hand = server.add(agent(IB_USER_MAD_USER_RMPP, {mad_method::set}));
};

TEST_F(rmpp_by_hand, the_sender_keeps_to_the_window_and_states_the_lengths) {
    const received first = start_sending((3 * segment_data) + 10, {.timeout_ms = long_timeout_ms});
    EXPECT_TRUE(header::first.of(first.bytes));
    EXPECT_EQ(header::payload_length.of(first.bytes), (3 * 220) + 14U);
    EXPECT_TRUE(server.stays_quiet());

    answer(first, rmpp_type::ack, 1, 3);
    EXPECT_EQ(header::segment.of(server.receive().bytes), 2U);
    EXPECT_EQ(header::segment.of(server.receive().bytes), 3U);
    EXPECT_TRUE(server.stays_quiet());

    answer(first, rmpp_type::ack, 3, 9);
    const received last = server.receive();
    EXPECT_TRUE(header::last.of(last.bytes));
    EXPECT_EQ(header::payload_length.of(last.bytes), 14U);

    answer(first, rmpp_type::ack, 4, 9);
    const received turn = server.receive();
    EXPECT_EQ(header::type.of(turn.bytes), rmpp_type::ack);
    EXPECT_EQ(header::segment.of(turn.bytes), 0U);
}

TEST_F(rmpp_by_hand, the_sender_repeats_a_segment_and_then_gives_up) {
    EXPECT_EQ(header::segment.of(start_sending(1000, {.timeout_ms = 10, .retries = 1}).bytes), 1U);
    EXPECT_EQ(header::segment.of(server.receive().bytes), 1U);
    EXPECT_EQ(header::status.of(server.receive().bytes), rmpp_status::too_many_retries);
    EXPECT_EQ(client.receive().status, ETIMEDOUT);
}

TEST_F(rmpp_by_hand, a_bad_ack_or_a_stop_ends_the_send) {
    const send_options patient{.timeout_ms = long_timeout_ms};
    answer(start_sending(1000, patient), rmpp_type::ack, 2, 5);
    EXPECT_EQ(header::status.of(server.receive().bytes), rmpp_status::segment_too_high);
    EXPECT_EQ(client.receive().status, ECONNABORTED);

    answer(start_sending(1000, patient), rmpp_type::ack, 1, 0);
    EXPECT_EQ(header::status.of(server.receive().bytes), rmpp_status::window_too_small);
    EXPECT_EQ(client.receive().status, ECONNABORTED);

    answer(start_sending(1000, patient), rmpp_type::stop, 0, 0, rmpp_status::out_of_resources);
    EXPECT_EQ(client.receive().status, ECONNABORTED);
}

TEST_F(rmpp_by_hand, the_receiver_acknowledges_each_window_and_delivers_once) {
    const auto acknowledged = [this] {
        const received ack = server.receive();
        return std::pair{header::segment.of(ack.bytes), header::window_last.of(ack.bytes)};
    };
    server.send(by_hand, client.address(), segment(1));
    EXPECT_EQ(acknowledged(), std::pair(1U, 65U));
    for (std::uint32_t number = 2; number <= 65; ++number) {
        server.send(by_hand, client.address(), segment(number));
    }
    EXPECT_EQ(acknowledged(), std::pair(65U, 129U));

    ib::mad last = segment(66);
    header::last.set(last, true);
    header::payload_length.set(last, 4 + 7);
    for (int copy = 0; copy < 2; ++copy) {
        server.send(by_hand, client.address(), last);
        EXPECT_EQ(acknowledged().first, 66U);
    }
    EXPECT_EQ(client.receive().bytes.size(), headers + (65 * segment_data) + 7);
    EXPECT_TRUE(client.stays_quiet());
}

TEST_F(rmpp_by_hand, the_receiver_aborts_what_is_malformed) {
    const auto refusal = [this](auto field, auto value) {
        ib::mad packet = segment(1);
        field.set(packet, value);
        server.send(by_hand, client.address(), packet);
        const received abort = server.receive();
        EXPECT_EQ(header::type.of(abort.bytes), rmpp_type::abort);
        return header::status.of(abort.bytes);
    };
    EXPECT_EQ(refusal(header::version, std::uint8_t{2}), rmpp_status::unsupported_version);
    EXPECT_EQ(refusal(header::type, rmpp_type{9}), rmpp_status::bad_type);
    EXPECT_EQ(refusal(header::status, rmpp_status::too_slow), rmpp_status::bad_status);
    EXPECT_EQ(refusal(header::segment, 2U), rmpp_status::bad_segment_number);
    EXPECT_TRUE(client.stays_quiet());
}

} // namespace
} // namespace uhca::test
