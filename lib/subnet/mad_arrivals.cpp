// The MAD layer's receiving side: finding the agent, and RMPP's receiver.

#include "subnet/mad_state.h"

namespace uhca::subnet {
namespace {

// Linux's times: for the rest of a message, and for repetitions of one that is complete.
constexpr std::chrono::seconds wait_for_segments{40};
constexpr std::chrono::seconds wait_for_repetitions{10};

mad_address sender_of(const management_datagram& datagram, const port& at) {
    const unsigned path_mask = (1U << at.lmc()) - 1;
    mad_address from{
        .lid = datagram.slid,
        .qpn = datagram.source_qpn,
        .pkey_index = datagram.pkey_index,
        .service_level = datagram.service_level,
        .path_bits = static_cast<std::uint8_t>(static_cast<unsigned>(datagram.dlid) & path_mask)};
    if (datagram.grh) {
        const std::uint32_t flow = datagram.grh->flow.value();
        from.global = {.gid = datagram.grh->source,
                       .hop_limit = UINT8_MAX,
                       .traffic_class = grh_traffic_class.of(flow),
                       .flow_label = grh_flow_label.of(flow)};
        for (std::uint8_t index = 0; index < hw::gid_table_length; ++index) {
            if (at.gid(index) == datagram.grh->destination) {
                from.global->gid_index = index;
                break;
            }
        }
    }
    return from;
}

bool serves(const mad_registration& registration, const ib::mad& request) {
    return registration.management_class == request.management_class() &&
           registration.class_version == ib::mad_header::class_version.of(request) &&
           registration.methods.test(static_cast<std::size_t>(request.method())) &&
           (!ib::has_oui(request.management_class()) ||
            registration.oui == ib::mad_header::oui.of(request));
}

} // namespace

transfer_key mad_layer::state::arrival::own_key() const {
    return {packet.transaction(), at.id, packet.management_class(), packet.is_response(),
            packet.is_response() ? ib::lid{} : from.lid};
}

transfer_key mad_layer::state::arrival::opposite_key() const {
    transfer_key key = own_key();
    key.is_response = !key.is_response;
    return key;
}

mad_layer::state::reassembly::reassembly(state& layer, const transfer_key& named, port& at)
    : key(named), where(at), expiry(layer._deadlines, [&layer, this] { layer.expire(*this); }) {}

void mad_layer::state::arrive(port& at, const management_datagram& datagram) {
    const ib::mad& packet = datagram.mad;
    if (ib::mad_header::base_version.of(packet) != ib::mad_base_version ||
        datagram.destination_qpn != ib::qpn_of(packet.management_class())) {
        return;
    }
    const mad_address from = sender_of(datagram, at);
    const arrival arrived{at, from, packet};
    if (ib::is_rmpp(packet)) {
        const pending_send* send = send_opposite(arrived);
        const std::shared_ptr<agent_record> agent = agent_for(arrived);
        if ((send != nullptr && send->segments != nullptr) ||
            (agent != nullptr && agent->registration.rmpp == rmpp_role::layer)) {
            run_rmpp(arrived);
            return;
        }
    }
    hand_over(arrived, packet);
}

// A response counts only if it comes from where the request went.
mad_layer::state::pending_send* mad_layer::state::send_opposite(const arrival& arrived) {
    const auto found = _sends.find(arrived.opposite_key());
    return found != _sends.end() &&
                   (arrived.packet.is_directed() || found->second.to.lid == arrived.from.lid)
               ? &found->second
               : nullptr;
}

std::shared_ptr<agent_record> mad_layer::state::agent_for(const arrival& arrived) {
    if (arrived.packet.is_response()) {
        const auto found =
            _agents.find(static_cast<std::uint32_t>(arrived.packet.transaction() >> 32));
        return found != _agents.end() && &found->second->where == &arrived.at ? found->second
                                                                              : nullptr;
    }
    const auto [first, last] = _servers.equal_range(&arrived.at);
    const auto found = std::find_if(first, last, [&arrived](const auto& server) {
        return serves(server.second->registration, arrived.packet);
    });
    return found != last ? found->second : nullptr;
}

void mad_layer::state::hand_over(const arrival& arrived, ib::const_mad_bytes whole) {
    const ib::mad& head = arrived.packet;
    const received_mad message{arrived.from, head, whole};
    if (pending_send* request = head.is_response() ? send_opposite(arrived) : nullptr) {
        conclude(*request, mad_outcome::answered, &message);
        return;
    }
    const std::shared_ptr<agent_record> agent = agent_for(arrived);
    if (agent == nullptr) {
        if (head.method() == ib::mad_method::get || head.method() == ib::mad_method::set) {
            transmit(arrived.at, arrived.from,
                     ib::make_response(head, ib::mad_status::unsupported_attribute));
        }
        return;
    }
    const bool is_wanted =
        !head.is_response() || (agent->registration.rmpp == rmpp_role::agent && ib::is_rmpp(head));
    if (is_wanted && agent->on_request) {
        agent->on_request(message);
    }
}

void mad_layer::state::run_rmpp(const arrival& arrived) {
    const ib::rmpp_type type = ib::rmpp_header::type.of(arrived.packet);
    if (type == ib::rmpp_type::stop || type == ib::rmpp_type::abort) {
        end_transfers(arrived);
    } else if (const ib::rmpp_status fault = rmpp_fault_in(arrived.packet);
               fault != ib::rmpp_status::normal) {
        transmit(arrived.at, arrived.from, rmpp_refusal(arrived.packet, fault));
        end_transfers(arrived);
    } else if (type == ib::rmpp_type::data) {
        take_segment(arrived);
    } else if (pending_send* send = send_opposite(arrived);
               send != nullptr && send->segments != nullptr) {
        take_ack(*send, arrived);
    }
}

void mad_layer::state::take_segment(const arrival& segment) {
    const transfer_key key = segment.own_key();
    auto found = _reassemblies.find(key);
    if (found == _reassemblies.end()) {
        if (!ib::rmpp_header::first.of(segment.packet)) {
            return;
        }
        found = _reassemblies.try_emplace(key, *this, key, segment.at).first;
        found->second.from = segment.from;
        found->second.expiry.set(wait_for_segments);
    }
    reassembly& transfer = found->second;
    const std::uint32_t received = transfer.segments.received();
    const std::optional<ib::mad> ack = transfer.segments.take_segment(segment.packet);
    const bool is_new = transfer.segments.received() > received;
    _reassembled_bytes += is_new ? ib::mad_size : 0;
    if (_reassembled_bytes > 2 * max_rmpp_bytes) {
        transmit(segment.at, segment.from,
                 rmpp_refusal(segment.packet, ib::rmpp_status::out_of_resources));
        _reassembled_bytes -= transfer.segments.received() * ib::mad_size;
        _reassemblies.erase(found);
        return;
    }
    if (ack) {
        transmit(segment.at, segment.from, *ack);
    }
    if (!is_new) {
        return;
    }
    if (transfer.segments.is_complete()) {
        _reassembled_bytes -= transfer.segments.received() * ib::mad_size;
        transfer.expiry.set(wait_for_repetitions);
        const std::vector<std::uint8_t> whole = transfer.segments.release();
        const ib::mad head = head_of(whole);
        hand_over({segment.at, segment.from, head}, whole);
    } else if (pending_send* request = ack && key.is_response ? send_opposite(segment) : nullptr) {
        request->overdue.set(request->patience.timeout); // a long response is not a late one
    }
}

void mad_layer::state::end_transfers(const arrival& cause) {
    forget_reassembly(cause.own_key());
    // A request that has got through is left to its retries.
    if (pending_send* send = send_opposite(cause);
        send != nullptr && send->segments != nullptr && !send->segments->is_done()) {
        conclude(*send, mad_outcome::aborted);
    }
}

void mad_layer::state::expire(reassembly& transfer) {
    const transfer_key key = transfer.key;
    if (!transfer.segments.is_complete()) {
        transmit(transfer.where, transfer.from,
                 rmpp_refusal(head_of(transfer.segments.release()), ib::rmpp_status::too_slow));
    }
    forget_reassembly(key);
}

void mad_layer::state::forget_reassembly(const transfer_key& key) {
    if (const auto ended = _reassemblies.extract(key);
        ended && !ended.mapped().segments.is_complete()) {
        _reassembled_bytes -= ended.mapped().segments.received() * ib::mad_size;
    }
}

} // namespace uhca::subnet
