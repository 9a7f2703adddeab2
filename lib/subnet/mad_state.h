// The inside of the MAD layer.
#pragma once

#include "subnet/deadlines.h"
#include "subnet/mad_layer.h"
#include "subnet/network.h"
#include "subnet/rmpp.h"

#include <set>

namespace uhca::subnet {

// In the first word of a GRH.
inline constexpr hw::field<27, 20, std::uint8_t> grh_traffic_class{};
inline constexpr hw::field<19, 0> grh_flow_label{};

// One direction of a transaction, as seen from one port.
struct transfer_key {
    std::uint64_t transaction;
    hca::port_id at;
    ib::mad_class management_class;
    bool is_response;
    ib::lid requester; // 0 if it is this port

    friend auto operator<=>(const transfer_key&, const transfer_key&) = default;
};

struct agent_record {
    port& where;
    mad_registration registration;
    mad_agent::request_handler on_request;
    std::set<transfer_key> sends{};
};

class mad_layer::state {
public:
    state(os::event_loop& loop, network& subnet);
    state(const state&) = delete;
    state& operator=(const state&) = delete;
    ~state();

    // Agents (mad_layer.cpp).
    [[nodiscard]] std::uint32_t add_agent(agent_record added);
    void remove_agent(std::uint32_t id);

    // Sending (mad_sends.cpp). False if the same transfer is under way.
    [[nodiscard]] bool post(std::uint32_t agent, const mad_address& to, ib::const_mad_bytes message,
                            mad_patience patience, mad_agent::outcome_handler on_outcome);
    void cancel(std::uint32_t agent, std::uint64_t transaction);

private:
    // A message that waits for ACKs, or for a response, or for both in turn.
    struct pending_send {
        pending_send(state& layer, const transfer_key& named, agent_record& from);

        transfer_key key;
        agent_record& sender;
        mad_address to;
        ib::mad head{};
        mad_patience patience;
        std::uint32_t retries_left = 0;
        mad_agent::outcome_handler on_outcome;
        std::unique_ptr<rmpp_sender> segments;
        deadlines::alarm overdue;
    };

    struct reassembly {
        reassembly(state& layer, const transfer_key& named, port& at);

        transfer_key key;
        port& where;
        mad_address from;
        rmpp_receiver segments;
        deadlines::alarm expiry;
    };

    // What has just arrived.
    struct arrival {
        port& at;
        const mad_address& from;
        const ib::mad& packet;

        // Of the transfer that it is part of, and of the one that it answers or acknowledges.
        [[nodiscard]] transfer_key own_key() const;
        [[nodiscard]] transfer_key opposite_key() const;
    };

    void transmit(port& from, const mad_address& to, const ib::mad& packet);
    void attempt(pending_send& send);
    void time_out(pending_send& send);
    void take_ack(pending_send& send, const arrival& ack);
    void conclude(pending_send& send, mad_outcome outcome, const received_mad* response = nullptr);

    // Receiving (mad_arrivals.cpp).
    void arrive(port& at, const management_datagram& datagram);
    [[nodiscard]] pending_send* send_opposite(const arrival& arrived);
    [[nodiscard]] std::shared_ptr<agent_record> agent_for(const arrival& arrived);
    void hand_over(const arrival& arrived, ib::const_mad_bytes whole);
    void run_rmpp(const arrival& arrived);
    void take_segment(const arrival& segment);
    void end_transfers(const arrival& cause);
    void expire(reassembly& transfer);
    void forget_reassembly(const transfer_key& key);

    network& _network;
    deadlines _deadlines;
    std::uint32_t _last_agent = 0;
    // Shared, since a handler may destroy its own agent.
    std::unordered_map<std::uint32_t, std::shared_ptr<agent_record>> _agents;
    std::unordered_multimap<const port*, std::shared_ptr<agent_record>> _servers;
    std::map<transfer_key, pending_send> _sends;
    std::map<transfer_key, reassembly> _reassemblies;
    std::size_t _reassembled_bytes = 0;
};

} // namespace uhca::subnet
