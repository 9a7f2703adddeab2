// The MAD layer's sending side: time-outs, retries, and RMPP's sender.

#include "os/file.h"
#include "subnet/mad_state.h"

namespace uhca::subnet {
namespace {

constexpr std::chrono::milliseconds longest_wait_for_ack{2000};

ib::global_route_header make_grh(const port& from, const mad_global_route& route) {
    using grh = ib::global_route_header;
    return {.flow =
                hw::be32{grh::version(grh::ip_version) | grh_traffic_class(route.traffic_class) |
                         grh_flow_label(route.flow_label)},
            .payload =
                hw::be32{grh::payload_length(ib::mad_size + ib::datagram_overhead_bytes) |
                         grh::next_header(grh::transport_header) | grh::hop_limit(route.hop_limit)},
            .source = from.gid(route.gid_index),
            .destination = route.gid};
}

} // namespace

mad_layer::state::pending_send::pending_send(state& layer, const transfer_key& named,
                                             agent_record& from)
    : key(named), sender(from),
      overdue(layer._deadlines, [&layer, this] { layer.time_out(*this); }) {}

bool mad_layer::state::post(std::uint32_t agent, const mad_address& to, ib::const_mad_bytes message,
                            mad_patience patience, mad_agent::outcome_handler on_outcome) {
    agent_record& sender = *_agents.at(agent);
    const ib::mad head = head_of(message);
    const bool is_segmented = sender.registration.rmpp == rmpp_role::layer && ib::is_rmpp(head);
    if (message.size() > (is_segmented ? max_rmpp_bytes : ib::mad_size) ||
        to.pkey_index >= sender.where.pkeys.size() ||
        (to.global && to.global->gid_index >= hw::gid_table_length)) {
        os::fail(EINVAL);
    }
    if (!is_segmented && patience.timeout.count() == 0) {
        transmit(sender.where, to, head);
        return true;
    }

    transfer_key key{head.transaction(), sender.where.id, head.management_class(),
                     head.is_response(), head.is_response() ? to.lid : ib::lid{}};
    const auto [place, is_new] = _sends.try_emplace(key, *this, key, sender);
    if (!is_new) {
        // Whoever runs RMPP itself sends many packets under one transaction id.
        const bool is_allowed = sender.registration.rmpp == rmpp_role::agent && ib::is_rmpp(head);
        if (is_allowed) {
            transmit(sender.where, to, head);
        }
        return is_allowed;
    }
    sender.sends.insert(key);
    pending_send& send = place->second;
    send.to = to;
    send.head = head;
    send.patience = patience;
    send.retries_left = patience.retries;
    send.on_outcome = std::move(on_outcome);
    if (is_segmented) {
        send.segments = std::make_unique<rmpp_sender>(message);
    }
    if (!std::exchange(key.is_response, true)) {
        forget_reassembly(key); // the response to an earlier use of this id
    }
    attempt(send);
    return true;
}

void mad_layer::state::cancel(std::uint32_t agent, std::uint64_t transaction) {
    std::set<transfer_key>& sends = _agents.at(agent)->sends;
    if (const auto found = sends.lower_bound({.transaction = transaction});
        found != sends.end() && found->transaction == transaction) {
        _sends.extract(sends.extract(found).value());
    }
}

void mad_layer::state::transmit(port& from, const mad_address& to, const ib::mad& packet) {
    management_datagram datagram = management_datagram::to(to.lid, packet);
    datagram.slid = ib::lid{to.path_bits};
    datagram.service_level = to.service_level;
    if (datagram.source_qpn == ib::general_services_qpn) {
        datagram.destination_qpn = to.qpn;
        datagram.pkey = from.pkeys.at(to.pkey_index);
        if ((to.qkey & ib::controlled_qkey) == 0) {
            datagram.qkey = to.qkey;
        }
        if (to.global) {
            datagram.grh = make_grh(from, *to.global);
        }
    }
    _network.send(from, datagram);
}

void mad_layer::state::attempt(pending_send& send) {
    std::chrono::milliseconds wait = send.patience.timeout;
    if (send.segments == nullptr) {
        transmit(send.sender.where, send.to, send.head);
    } else {
        while (const std::optional<ib::mad> segment = send.segments->next_segment()) {
            transmit(send.sender.where, send.to, *segment);
        }
        if (!send.segments->is_done() && (wait.count() == 0 || wait > longest_wait_for_ack)) {
            wait = longest_wait_for_ack;
        }
    }
    send.overdue.set(wait);
}

void mad_layer::state::time_out(pending_send& send) {
    if (send.retries_left == 0) {
        if (send.segments != nullptr && !send.segments->is_done()) {
            transmit(send.sender.where, send.to, send.segments->give_up());
        }
        conclude(send, mad_outcome::timed_out);
        return;
    }
    --send.retries_left;
    if (send.segments != nullptr) {
        send.segments->rewind();
    }
    attempt(send);
}

void mad_layer::state::take_ack(pending_send& send, const arrival& ack) {
    rmpp_sender& segments = *send.segments;
    if (segments.is_done()) {
        return;
    }
    const std::uint32_t before = segments.acknowledged();
    if (const ib::rmpp_status fault = segments.take_ack(ack.packet);
        fault != ib::rmpp_status::normal) {
        transmit(ack.at, ack.from, rmpp_refusal(ack.packet, fault));
        conclude(send, mad_outcome::aborted);
        return;
    }
    if (segments.acknowledged() > before) {
        send.retries_left = send.patience.retries;
    }
    if (segments.is_done()) {
        if (send.key.is_response || send.patience.timeout.count() == 0) {
            send.on_outcome = {};
            conclude(send, mad_outcome::answered);
            return;
        }
        transmit(ack.at, send.to, segments.turn_round());
    }
    attempt(send);
}

void mad_layer::state::conclude(pending_send& send, mad_outcome outcome,
                                const received_mad* response) {
    send.sender.sends.erase(send.key);
    const auto ended = _sends.extract(send.key);
    if (send.on_outcome) {
        send.on_outcome(outcome, response != nullptr ? *response
                                                     : received_mad{send.to, send.head, send.head});
    }
}

} // namespace uhca::subnet
