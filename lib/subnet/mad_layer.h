// What Linux's ib_mad does above QP0 and QP1, for every port of the fabric: it hands requests to
// the agent that registered for them and responses to the agent that asked, repeats what goes
// unanswered, and cuts and joins RMPP messages.
//
// No call here runs a handler before it returns, and a handler may call anything here, or destroy
// any agent, including its own.
#pragma once

#include "ib/mad.h"

#include <bitset>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace uhca::os {
class event_loop;
}

namespace uhca::subnet {

class network;
struct port;

inline constexpr std::size_t max_rmpp_bytes = std::size_t{256} << 20;

struct mad_global_route {
    ib::gid gid{};              // the peer's
    std::uint8_t gid_index = 0; // our own
    std::uint8_t hop_limit = 0;
    std::uint8_t traffic_class = 0;
    std::uint32_t flow_label = 0;
};

// The other end. The address that a MAD came from is also the one to answer to. Subnet management
// goes to QP0 whatever `qpn` says, and a directed route is in the SMP itself.
struct mad_address {
    ib::lid lid = ib::permissive_lid;
    std::uint32_t qpn = ib::general_services_qpn;
    std::uint32_t qkey = ib::general_services_qkey;
    std::uint16_t pkey_index = 0;
    std::uint8_t service_level = 0;
    std::uint8_t path_bits = 0; // of our own LID
    std::optional<mad_global_route> global;
};

// Valid until the handler returns.
struct received_mad {
    const mad_address& from;
    const ib::mad& head;       // of an RMPP message, its first segment
    ib::const_mad_bytes whole; // of an RMPP message, one set of headers and then all the data

    [[nodiscard]] ib::const_mad_bytes payload() const {
        return whole.subspan(ib::data_offset(head.management_class()));
    }
};

using method_set = std::bitset<128>;

template <std::same_as<ib::mad_method>... Methods>
[[nodiscard]] method_set methods(Methods... wanted) {
    method_set set;
    (set.set(static_cast<std::size_t>(wanted)), ...);
    return set;
}

enum class rmpp_role : std::uint8_t {
    none,  // the agent sends no RMPP message, and sees each segment that arrives
    layer, // the agent sees whole messages
    agent, // the agent runs the protocol, so it gets even responses that match no request
};

// An agent with no methods gets only the responses to its own requests, of any class.
struct mad_registration {
    ib::mad_class management_class{};
    std::uint8_t class_version = 1;
    method_set methods;
    std::uint32_t oui = 0; // where ib::has_oui()
    rmpp_role rmpp = rmpp_role::none;
};

struct mad_patience {
    std::chrono::milliseconds timeout{0}; // of each attempt; 0 expects no response
    std::uint32_t retries = 0;
};

enum class mad_outcome : std::uint8_t {
    answered,
    timed_out,
    aborted, // by the peer's RMPP
};

class mad_agent;

class mad_layer {
public:
    // Takes delivery of every MAD that the network's own agents leave. It must outlive its agents.
    mad_layer(os::event_loop& loop, network& subnet);
    mad_layer(const mad_layer&) = delete;
    mad_layer& operator=(const mad_layer&) = delete;
    ~mad_layer();

    class state;

private:
    friend mad_agent;
    std::unique_ptr<state> _state;
};

// A message is a MAD of up to 256 bytes, which is padded with zeros; or, if its RMPP header says
// Active and the layer runs RMPP for the agent, headers and then data of any length. Failures are
// std::system_error, with the errno value that Linux gives.
class mad_agent {
public:
    using request_handler = std::function<void(const received_mad& request)>;
    using response_handler = std::function<void(const received_mad* response)>; // null: none came
    // `message` is the response if there is one, and otherwise the start of what was sent.
    using outcome_handler = std::function<void(mad_outcome outcome, const received_mad& message)>;

    // On an HCA's port, or a switch's port 0. EINVAL if another agent there has one of the methods.
    mad_agent(mad_layer& layer, port& where, const mad_registration& registration,
              request_handler on_request = {});
    mad_agent(const mad_agent&) = delete;
    mad_agent& operator=(const mad_agent&) = delete;
    // Its requests end without a call of their handlers.
    ~mad_agent();

    // Responses find their agent by the high half of the transaction id.
    [[nodiscard]] std::uint64_t transaction_for(std::uint32_t low_half) const {
        return std::uint64_t{_id} << 32 | low_half;
    }

    // Sends it as it is, and expects nothing.
    void send(const mad_address& to, ib::const_mad_bytes message);
    void respond(const received_mad& request, ib::const_mad_bytes response) {
        send(request.from, response);
    }

    // Gives it a new transaction id, which is returned. Calls `on_response` once.
    std::uint64_t request(const mad_address& to, ib::const_mad_bytes message, mad_patience patience,
                          response_handler on_response);
    // Its handler will not be called. Does nothing if that has happened already.
    void cancel(std::uint64_t transaction);

    // The general form, which keeps the transaction id. EINVAL while the same one is under way.
    // The handler is not called for a message that expects no response and has gone out whole.
    void post(const mad_address& to, ib::const_mad_bytes message, mad_patience patience,
              outcome_handler on_outcome);

private:
    mad_layer::state& _layer;
    std::uint32_t _id;
    std::uint32_t _requests_made = 0;
};

// The headers of `head`, marked as an RMPP message, followed by `data`.
[[nodiscard]] std::vector<std::uint8_t> make_rmpp_message(const ib::mad& head,
                                                          ib::const_mad_bytes data);

} // namespace uhca::subnet
