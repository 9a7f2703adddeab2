// Answers with each rdma_cm id of the fabric: its host, port space, state and two addresses as
// texts, and then its two QPNs, which are 0 while unknown.

#include "cm/identifier.h"
#include "driver/kernel/cm_hosts.h"
#include "driver/kernel/kernel.h"
#include "fabric/service.h"

namespace uhca::fabric {
namespace {

std::string name_of(cm::port_space space) {
    switch (space) {
    case cm::port_space::tcp:
        return "tcp";
    case cm::port_space::udp:
        return "udp";
    case cm::port_space::ipoib:
        return "ipoib";
    default:
        return "ib";
    }
}

class connections_service final : public service {
public:
    explicit connections_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader /*request*/, std::vector<os::unique_fd>& /*files*/) override {
        service_reply reply;
        for (const driver::host_driver& host : _core.hosts) {
            for (const cm::identifier* id : _core.connections->of(host).identifiers) {
                const cm::terms agreed = id->agreed() != nullptr ? *id->agreed() : cm::terms{};
                reply.text +=
                    words_of(host.name, name_of(id->space()), std::string{id->state_name()},
                             id->source().text(), id->destination().text(), agreed.local_qpn,
                             agreed.remote_qpn);
            }
        }
        return reply;
    }

private:
    driver::kernel& _core;
};

} // namespace

std::unique_ptr<service> make_connections_service(driver::kernel& core) {
    return std::make_unique<connections_service>(core);
}

} // namespace uhca::fabric
