#include "driver/kernel/management_files.h"

#include "driver/kernel/umad_outbox.h"
#include "driver/kernel/verbs.h"
#include "subnet/mad_layer.h"
#include "subnet/network.h"
#include "subnet/rmpp.h"

#include <bit>

namespace uhca::driver {
namespace {

using umad::operation;

subnet::port& port_of(const file_opening& opening) {
    subnet::port* port = opening.host.node.find_port(opening.port);
    require(port != nullptr, ENODEV);
    return *port;
}

subnet::mad_address address_in(const ib_user_mad_hdr& header) {
    subnet::mad_address address{.lid = ib::lid{hw::be16::from_stored(header.lid).value()},
                                .qpn = hw::be32::from_stored(header.qpn).value(),
                                .qkey = hw::be32::from_stored(header.qkey).value(),
                                .pkey_index = header.pkey_index,
                                .service_level = static_cast<std::uint8_t>(header.sl % 16),
                                .path_bits = header.path_bits};
    if (header.grh_present != 0) {
        address.global = {.gid = std::bit_cast<ib::gid>(header.gid),
                          .gid_index = header.gid_index,
                          .hop_limit = header.hop_limit,
                          .traffic_class = header.traffic_class,
                          .flow_label = hw::be32::from_stored(header.flow_label).value()};
    }
    return address;
}

// Without the Q_Key, which Linux does not give either.
ib_user_mad_hdr header_for(std::uint32_t agent, const subnet::mad_address& from) {
    ib_user_mad_hdr header{.id = agent,
                           .qpn = hw::be32{from.qpn}.stored(),
                           .lid = hw::be16{static_cast<std::uint16_t>(from.lid)}.stored(),
                           .sl = from.service_level,
                           .path_bits = from.path_bits,
                           .pkey_index = from.pkey_index};
    if (from.global) {
        header.grh_present = 1;
        header.gid_index = from.global->gid_index;
        header.hop_limit = from.global->hop_limit;
        header.traffic_class = from.global->traffic_class;
        std::memcpy(header.gid, &from.global->gid, sizeof(header.gid));
        header.flow_label = hw::be32{from.global->flow_label}.stored();
    }
    return header;
}

subnet::mad_registration registration_in(const ib_user_mad_reg_req2& wanted) {
    constexpr std::uint32_t highest_oui = 0xff'ffff;
    const ib::mad_class kind{wanted.mgmt_class};
    const bool runs_rmpp = (wanted.flags & IB_USER_MAD_USER_RMPP) != 0;
    require(wanted.qpn <= ib::general_services_qpn &&
                wanted.rmpp_version <= ib::rmpp_header::supported_version,
            EINVAL);
    subnet::mad_registration registration;
    if (runs_rmpp) {
        registration.rmpp = subnet::rmpp_role::agent;
    } else if (wanted.rmpp_version != 0) {
        registration.rmpp = subnet::rmpp_role::layer;
    }
    if (kind == ib::mad_class{}) {
        require(!runs_rmpp, EINVAL);
        return registration;
    }
    require(wanted.qpn == ib::qpn_of(kind) && wanted.oui <= highest_oui &&
                (wanted.rmpp_version == 0 || ib::has_rmpp(kind)),
            EINVAL);
    registration.management_class = kind;
    registration.class_version = wanted.mgmt_class_version;
    registration.methods =
        subnet::method_set{wanted.method_mask[1]} << 64 | subnet::method_set{wanted.method_mask[0]};
    registration.oui = wanted.oui;
    return registration;
}

class umad_server final : public served_file {
public:
    explicit umad_server(const file_opening& opening)
        : _core(opening.core), _port(port_of(opening)), _pipe(opening.pipe) {}
    umad_server(const umad_server&) = delete;
    umad_server& operator=(const umad_server&) = delete;
    // What was written before the close is still sent.
    ~umad_server() override { send_all_written(); }

    reply serve(reader in, std::vector<os::unique_fd>& files) override {
        const auto wanted = in.take<operation>();
        if (wanted == operation::attach) {
            return attach(files);
        }
        require(_outbox != nullptr, EINVAL);
        send_all_written();
        reply result = reply::of();
        switch (wanted) {
        case operation::enable_pkey:
            require(!_has_had_agents, EINVAL);
            _has_pkey_index = true;
            break;
        case operation::register_one:
        case operation::register_two:
            append(result.bytes, add_agent(wanted, in.take<ib_user_mad_reg_req2>()));
            break;
        case operation::unregister:
            agent_slot(in.take<std::uint32_t>()).reset();
            break;
        case operation::send:
            send(in, files);
            break;
        default:
            os::fail(EINVAL);
        }
        return result;
    }

private:
    reply attach(std::vector<os::unique_fd>& files) {
        require(!_outbox && files.size() == 1, EINVAL);
        os::unique_fd pipe = os::duplicate(_pipe);
        _channel = std::move(files.front());
        _on_written = _core.loop.watch(_channel.get(), [this] { take_turn(); });
        _outbox = std::make_unique<umad_outbox>(_core.loop, _channel.get(), _pipe);
        return reply::of({}, std::move(pipe));
    }

    std::unique_ptr<subnet::mad_agent>& agent_slot(std::uint32_t id) {
        require(id < _agents.size() && _agents[id] != nullptr, EINVAL);
        return _agents[id];
    }

    umad::registered add_agent(operation form, const ib_user_mad_reg_req2& wanted) {
        const subnet::mad_registration registration = registration_in(wanted);
        auto* const slot = std::ranges::find_if(_agents, [](const auto& taken) { return !taken; });
        require(slot != _agents.end(), ENOMEM);
        const auto id = static_cast<std::uint32_t>(slot - _agents.begin());
        *slot = std::make_unique<subnet::mad_agent>(
            _core.mads, _port, registration, [this, id](const subnet::received_mad& request) {
                _outbox->add(header_for(id, request.from), request.whole, false);
            });
        if (!std::exchange(_has_had_agents, true) && form == operation::register_two) {
            _has_pkey_index = true;
        }
        return {id, _has_pkey_index};
    }

    // A few at a time, so that one writer cannot keep the daemon from the others.
    void take_turn() {
        constexpr unsigned batch = 64;
        _outbox->hold();
        for (unsigned taken = 0; taken < batch && send_next_written(); ++taken) {
        }
        _core.network.deliver_queued();
        _outbox->release();
    }

    // The channel holds a few hundred; the limit is for a writer who keeps refilling it.
    void send_all_written() {
        constexpr unsigned most = 4096;
        for (unsigned taken = 0; _on_written && taken < most && send_next_written(); ++taken) {
        }
    }

    bool send_next_written() {
        os::message written;
        const int error = os::receive_message(_channel.get(), written);
        if (error != 0) {
            if (error != EAGAIN) {
                _on_written.reset(); // an exec, which has left only the pipe open
            }
            return false;
        }
        try {
            send(reader{written.bytes}, {});
        } catch (const std::system_error&) { // NOLINT(bugprone-empty-catch)
            // It repeats one that is under way, or its agent has gone meanwhile.
        }
        return true;
    }

    void send(reader in, const std::vector<os::unique_fd>& sheets) {
        const auto header = in.take<ib_user_mad_hdr>();
        subnet::mad_agent& agent = *agent_slot(header.id);
        std::string text = sheets.empty() ? in.text() : read_message(sheets.front().get());
        const ib::mad_bytes message{reinterpret_cast<std::uint8_t*>(text.data()), text.size()};
        require(message.size() >= ib::rmpp_header::end, EINVAL);

        if (const ib::mad head = subnet::head_of(message); !head.is_response()) {
            ib::mad_header::transaction.set(
                message, agent.transaction_for(static_cast<std::uint32_t>(head.transaction())));
        }
        agent.post(address_in(header), message,
                   {std::chrono::milliseconds{header.timeout_ms}, header.retries},
                   [this, header](subnet::mad_outcome outcome, const subnet::received_mad& result) {
                       report(header, outcome, result);
                   });
    }

    static std::string read_message(int sheet) {
        require(std::cmp_less_equal(lseek(sheet, 0, SEEK_END), subnet::max_rmpp_bytes), ENOMEM);
        return os::read_sheet(sheet);
    }

    // A send that failed comes back as its own two headers, with a status.
    void report(ib_user_mad_hdr sent, subnet::mad_outcome outcome,
                const subnet::received_mad& result) {
        if (outcome == subnet::mad_outcome::answered) {
            _outbox->add(header_for(sent.id, result.from), result.whole, true);
        } else if (outcome == subnet::mad_outcome::timed_out || sent.timeout_ms != 0) {
            sent.status = outcome == subnet::mad_outcome::timed_out ? ETIMEDOUT : ECONNABORTED;
            _outbox->add(sent, result.whole.first(ib::mad_header::size), true);
        }
    }

    kernel& _core;
    subnet::port& _port;
    int _pipe;
    bool _has_pkey_index = false;
    bool _has_had_agents = false;
    os::unique_fd _channel;
    os::event_loop::wait _on_written;
    std::unique_ptr<umad_outbox> _outbox;
    std::array<std::unique_ptr<subnet::mad_agent>, umad::max_agents> _agents;
};

class issm_server final : public served_file {
public:
    explicit issm_server(const file_opening& opening)
        : _network(opening.core.network), _port(port_of(opening)) {
        require((_port.capabilities() & ib::port_capability::is_sm) == 0, EAGAIN);
        _network.set_capabilities(_port, ib::port_capability::is_sm, true);
    }
    issm_server(const issm_server&) = delete;
    issm_server& operator=(const issm_server&) = delete;
    ~issm_server() override { _network.set_capabilities(_port, ib::port_capability::is_sm, false); }

private:
    subnet::network& _network;
    subnet::port& _port;
};

} // namespace

std::unique_ptr<served_file> open_umad(const file_opening& opening) {
    return std::make_unique<umad_server>(opening);
}

std::unique_ptr<served_file> open_issm(const file_opening& opening) {
    return std::make_unique<issm_server>(opening);
}

} // namespace uhca::driver
