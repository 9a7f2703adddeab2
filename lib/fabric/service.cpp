#include "fabric/service.h"

namespace uhca::fabric {

service& service_table::named(const std::string& name) {
    static const std::map<std::string, std::unique_ptr<service> (*)(driver::kernel&)> makers{
        {"addresses", make_addresses_service}, {"capture", make_capture_service},
        {"counters", make_counters_service},   {"events", make_events_service},
        {"link", make_link_service},           {"faults", make_faults_service},
        {"packets", make_packets_service},     {"controllers", make_controllers_service},
        {"ipoib", make_ipoib_service},         {"layout", make_layout_service},
        {"cables", make_cables_service},       {"connections", make_connections_service},
    };
    const auto maker = makers.find(name);
    if (maker == makers.end()) {
        os::fail(EPROTO, "the fabric's daemon does not know '" + name +
                             "'; end it with 'uhca down' and start this version's");
    }
    std::unique_ptr<service>& made = _made[name];
    if (!made) {
        made = maker->second(_core);
    }
    return *made;
}

} // namespace uhca::fabric
