#include "driver/kernel/sysfs.h"

#include "hw/identity.h"
#include "os/device_nodes.h"
#include "subnet/network.h"

#include <fmt/core.h>
#include <rdma/ib_user_mad.h>
#include <rdma/ib_user_verbs.h>

namespace uhca::driver {
namespace {

namespace fs = std::filesystem;
namespace info = ib::port_info;
using hw::device_name;
using attribute_list = std::vector<std::pair<std::string, std::string>>;

constexpr int rdma_cm_abi_version = 4;
constexpr const char* pci_address = "0000:00:0a.0";

void write_file(const fs::path& path, const std::string& value) {
    const std::string line = value + "\n";
    const os::unique_fd file = os::open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
    if (!file || write(file.get(), line.data(), line.size()) < 0) {
        os::fail(errno, "cannot write a host's files in the fabric's folder");
    }
}

void write_files(const fs::path& folder, const attribute_list& attributes) {
    fs::create_directories(folder);
    for (const auto& [name, value] : attributes) {
        write_file(folder / name, value);
    }
}

// Relative, since containers may see the fabric's folder under different names.
void link(const fs::path& name, const fs::path& target) {
    fs::create_directories(name.parent_path());
    fs::create_symlink(target.lexically_relative(name.parent_path()), name);
}

std::string guid_text(std::uint64_t guid) {
    const auto group = [guid](unsigned shift) { return static_cast<std::uint16_t>(guid >> shift); };
    return fmt::format("{:04x}:{:04x}:{:04x}:{:04x}", group(48), group(32), group(16), group(0));
}

fs::path pci_folder(const fs::path& root) {
    return root / "sys/devices/pci0000:00" / pci_address;
}

fs::path port_folder(const fs::path& root, unsigned number) {
    return pci_folder(root) / "infiniband" / device_name / "ports" / std::to_string(number);
}

// A reader sees the old file or the new one, whole.
void replace_changed(const host_driver& host, const fs::path& folder, const attribute_list& before,
                     const attribute_list& now) {
    const fs::path draft = host.folder / "draft";
    for (std::size_t index = 0; index < now.size(); ++index) {
        if (now[index] != before[index]) {
            write_file(draft, now[index].second);
            fs::rename(draft, folder / now[index].first);
        }
    }
}

attribute_list files_of(const port_attributes& port) {
    constexpr std::array states{"NOP", "DOWN", "INIT", "ARMED", "ACTIVE"};
    constexpr std::array physical_states{
        "<unknown>", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"};
    const auto named = [](const auto& names, auto code) {
        const auto number = static_cast<unsigned>(code);
        return fmt::format("{}: {}", number, names.at(number));
    };
    const auto lid_text = [](ib::lid lid) {
        return fmt::format("0x{:x}", static_cast<unsigned>(lid));
    };
    attribute_list files{{"lid", lid_text(info::base_lid.of(port.info))},
                         {"lid_mask_count", std::to_string(info::lmc.of(port.info))},
                         {"sm_lid", lid_text(info::sm_lid.of(port.info))},
                         {"sm_sl", std::to_string(info::sm_service_level.of(port.info))},
                         {"phys_state", named(physical_states, info::physical.of(port.info))},
                         {"rate", subnet::describe(port.rate)},
                         {"cap_mask", fmt::format("0x{:08x}", info::capabilities.of(port.info))},
                         {"link_layer", "InfiniBand"},
                         {"state", named(states, info::state.of(port.info))}};
    for (std::size_t index = 0; index < port.gids.size(); ++index) {
        const auto halves = std::bit_cast<std::array<hw::be64, 2>>(port.gids[index]);
        files.emplace_back(fmt::format("gids/{}", index),
                           guid_text(halves[0].value()) + ":" + guid_text(halves[1].value()));
    }
    for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
        files.emplace_back(fmt::format("pkeys/{}", index),
                           fmt::format("0x{:04x}", port.pkeys[index]));
    }
    return files;
}

// As Linux has them: errors from PortCounters, and traffic from the extended counters.
constexpr std::array error_counter_names{"symbol_error",
                                         "link_error_recovery",
                                         "link_downed",
                                         "port_rcv_errors",
                                         "port_rcv_remote_physical_errors",
                                         "port_rcv_switch_relay_errors",
                                         "port_xmit_discards",
                                         "port_xmit_constraint_errors",
                                         "port_rcv_constraint_errors",
                                         "local_link_integrity_errors",
                                         "excessive_buffer_overrun_errors",
                                         "VL15_dropped"};
constexpr std::array traffic_counter_names{"port_xmit_data",         "port_rcv_data",
                                           "port_xmit_packets",      "port_rcv_packets",
                                           "unicast_xmit_packets",   "unicast_rcv_packets",
                                           "multicast_xmit_packets", "multicast_rcv_packets"};

attribute_list files_of(const port_counter_values& counters) {
    const auto basic = [&counters](std::size_t index) {
        return std::to_string(ib::port_counters::places.at(index).of(counters.basic.payload()));
    };
    attribute_list files{
        {"port_xmit_wait", basic(static_cast<std::size_t>(ib::port_counter::transmit_wait))}};
    for (std::size_t index = 0; index < error_counter_names.size(); ++index) {
        files.emplace_back(error_counter_names[index], basic(index));
    }
    for (std::size_t index = 0; index < traffic_counter_names.size(); ++index) {
        files.emplace_back(traffic_counter_names[index],
                           std::to_string(ib::extended_port_counters::place_of(index).of(
                               counters.extended.payload())));
    }
    return files;
}

void write_port(const fs::path& folder, const port_record& port) {
    fs::create_directories(folder / "gids");
    fs::create_directories(folder / "pkeys");
    write_files(folder, files_of(port.attributes));
    write_files(folder / "counters", files_of(port.counters));
}

void write_device_nodes(const host_driver& host) {
    const fs::path pci = pci_folder(host.folder);
    const fs::path mad_class = host.folder / "sys/class/infiniband_mad";
    write_files(mad_class, {{"abi_version", std::to_string(IB_USER_MAD_ABI_VERSION)}});
    for (const names::device_node& node : names::device_nodes) {
        if (node.port > host.ports.size()) {
            continue;
        }
        write_files(host.folder / "dev/infiniband", {{node.name, ""}});
        if (node.kind == names::device_kind::umad || node.kind == names::device_kind::issm) {
            const fs::path folder = pci / "infiniband_mad" / node.name;
            write_files(folder, {{"ibdev", device_name},
                                 {"port", std::to_string(node.port)},
                                 {"dev", fmt::format("{}:{}", node.major, node.minor)}});
            link(folder / "device", pci);
            link(mad_class / node.name, folder);
        }
    }
}

} // namespace

void update_sysfs(const host_driver& host, unsigned port, const port_attributes& before) {
    replace_changed(host, port_folder(host.folder, port), files_of(before),
                    files_of(host.ports.at(port - 1).attributes));
}

void update_sysfs(const host_driver& host, unsigned port, const port_counter_values& before) {
    replace_changed(host, port_folder(host.folder, port) / "counters", files_of(before),
                    files_of(host.ports.at(port - 1).counters));
}

void write_sysfs(const host_driver& host) {
    const fs::path& root = host.folder;
    const hw::card_identity card = hw::identity_of(host.hca.chip);
    const fs::path classes = root / "sys/class";
    const fs::path pci = pci_folder(root);
    const fs::path device = pci / "infiniband" / device_name;
    const fs::path verbs = pci / "infiniband_verbs" / names::verbs_file;
    const fs::path driver = root / "sys/bus/pci/drivers/ib_mthca";

    fs::remove_all(root);
    write_files(pci, {{"vendor", fmt::format("0x{:04x}", hw::pci_vendor_mellanox)},
                      {"device", fmt::format("0x{:04x}", card.pci_device)},
                      {"numa_node", "-1"},
                      {"modalias", fmt::format("pci:v{0:08X}d{1:08X}sv{0:08X}sd{1:08X}bc0Csc06i00",
                                               hw::pci_vendor_mellanox, card.pci_device)}});
    write_files(device, {{"node_type", "1: CA"},
                         {"node_guid", guid_text(host.guid)},
                         {"sys_image_guid", guid_text(host.node.system_guid)},
                         {"node_desc", host.node.description},
                         {"fw_ver", fmt::format("{}.{}.{}", card.firmware[0], card.firmware[1],
                                                card.firmware[2])},
                         {"hca_type", card.type},
                         {"hw_rev", fmt::format("{:x}", card.revision)},
                         {"board_id", "uhca"}});
    for (std::uint32_t number = 1; number <= host.ports.size(); ++number) {
        write_port(port_folder(root, number), host.ports[number - 1]);
    }
    write_files(verbs, {{"ibdev", device_name},
                        {"abi_version", "1"},
                        {"dev", fmt::format("{}:{}", names::verbs_major, names::verbs_minor)}});
    write_files(classes / "infiniband_verbs",
                {{"abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION)}});
    write_files(classes / "misc/rdma_cm", {{"abi_version", std::to_string(rdma_cm_abi_version)}});
    fs::create_directories(pci / "net/lo"); // the one interface that every host can bind to
    write_device_nodes(host);
    fs::create_directories(root / "var/cache/opensm");
    fs::create_directories(root / "var/log");
    write_files(driver, {});

    link(pci / "driver", driver);
    link(device / "device", pci);
    link(verbs / "device", pci);
    link(classes / "infiniband" / device_name, device);
    link(classes / "infiniband_verbs" / names::verbs_file, verbs);
}

} // namespace uhca::driver
