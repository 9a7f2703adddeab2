// Asked with a host's name and capture_settings. Answers with the file of a capture_ring, which it
// fills for as long as the asker stays connected.

#include "fabric/capture_ring.h"
#include "fabric/lookup.h"
#include "fabric/service.h"
#include "subnet/wire.h"

namespace uhca::fabric {
namespace {

bool has_lid(const auto& groups, ib::lid dlid, auto name_of) {
    return std::ranges::any_of(groups,
                               [&](const auto& group) { return name_of(group).second == dlid; });
}

class capture {
public:
    capture(driver::kernel& core, const std::string& node, std::optional<std::uint64_t> qpn,
            int ring)
        : _qpn(qpn), _ring(ring) {
        subnet::wire& wire = core.wire;
        if (node.empty()) {
            _forcing = wire.force_fabric();
        } else {
            _host = &host_named(core, node);
            if (!qpn) {
                _forcing = wire.force(_host->node);
            } else if (*qpn > ib::general_services_qpn) {
                _forcing = wire.force(_host->hca.id, qp_numbered(*_host, *qpn).number);
            }
        }
        _tap = wire.add_tap(
            [this](subnet::port& from, subnet::port* to, std::span<const std::byte> packet) {
                if (_host == nullptr || is_wanted(is_ours(&from), is_ours(to), packet)) {
                    _ring.append(packet);
                }
            });
    }

private:
    [[nodiscard]] bool is_ours(const subnet::port* end) const {
        return end != nullptr && &end->owner == &_host->node;
    }

    [[nodiscard]] bool is_wanted(bool is_sent, bool is_received,
                                 std::span<const std::byte> bytes) const {
        ib::packet packet{};
        if (ib::decode_own(bytes, packet) != ib::packet_fault::none) {
            return false;
        }
        const ib::packet_headers& headers = packet.headers;
        if (!_qpn) {
            return is_sent || is_received ||
                   (ib::is_multicast(headers.dlid) &&
                    has_lid(_host->groups, headers.dlid, [](auto& group) { return group.first; }));
        }
        const bool is_datagram = headers.service == hw::transport::ud;
        if ((is_received && headers.destination_qpn == _qpn) ||
            (is_sent && is_datagram && headers.source_qpn == _qpn)) {
            return true;
        }
        const driver::qp_object* qp = driver::find_qp(*_host, *_qpn);
        if (qp == nullptr || headers.service != qp->setup.service) {
            return false;
        }
        // A connected QP's packets name only their destination.
        const hw::qp_context& context = qp->pair.context;
        return is_datagram
                   ? has_lid(qp->groups, headers.dlid, std::identity{})
                   : is_sent && headers.destination_qpn == context.remote_qpn.load() &&
                         headers.dlid == static_cast<ib::lid>(context.primary.destination.load());
    }

    driver::host_driver* _host = nullptr;
    std::optional<std::uint64_t> _qpn;
    capture_ring _ring;
    subnet::subscription _forcing;
    subnet::subscription _tap;
};

class capture_service final : public service {
public:
    explicit capture_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        const std::string node = request.text();
        const auto settings = request.value<capture_settings>();
        service_reply reply{.file = capture_ring::create(settings.buffer_bytes)};
        reply.while_connected =
            std::make_shared<capture>(_core, node, settings.qpn, reply.file.get());
        return reply;
    }

private:
    driver::kernel& _core;
};

} // namespace

std::unique_ptr<service> make_capture_service(driver::kernel& core) {
    return std::make_unique<capture_service>(core);
}

} // namespace uhca::fabric
