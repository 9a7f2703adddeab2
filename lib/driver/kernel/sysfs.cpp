#include "driver/kernel/sysfs.h"

#include "driver/kernel/identity.h"
#include "os/names.h"

#include <fmt/core.h>
#include <rdma/ib_user_verbs.h>

namespace uhca::driver {
namespace {

namespace fs = std::filesystem;

constexpr const char* pci_address = "0000:00:0a.0";

void write_files(const fs::path& folder,
                 std::initializer_list<std::pair<std::string, std::string>> attributes) {
    fs::create_directories(folder);
    for (const auto& [name, value] : attributes) {
        const std::string line = value + "\n";
        const os::unique_fd file = os::open_file(folder / name, O_WRONLY | O_CREAT | O_TRUNC);
        if (!file || write(file.get(), line.data(), line.size()) < 0) {
            os::fail(errno, "cannot write a host's files in the fabric's folder");
        }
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

void write_port(const fs::path& folder, const hca::port& port) {
    const auto lid_text = [](ib::lid lid) {
        return fmt::format("0x{:x}", static_cast<unsigned>(lid));
    };
    write_files(folder, {{"lid", lid_text(port.lid.get())},
                         {"lid_mask_count", "0"},
                         {"sm_lid", lid_text(port.sm_lid.get())},
                         {"sm_sl", "0"},
                         {"state", port.active.get() ? "4: ACTIVE" : "2: INIT"},
                         {"phys_state", "5: LinkUp"},
                         {"rate", "10 Gb/sec (4X SDR)"},
                         {"cap_mask", fmt::format("0x{:08x}", port_capabilities)},
                         {"link_layer", "InfiniBand"}});
    for (std::size_t index = 0; index < port.guids.size(); ++index) {
        const std::uint64_t guid = port.guids[index].get();
        write_files(folder / "gids",
                    {{std::to_string(index), guid_text(guid != 0 ? ib::default_subnet_prefix : 0) +
                                                 ":" + guid_text(guid)}});
    }
    for (std::size_t index = 0; index < port.pkeys.size(); ++index) {
        write_files(folder / "pkeys",
                    {{std::to_string(index), fmt::format("0x{:04x}", port.pkeys[index].get())}});
    }
}

} // namespace

void write_sysfs(const fs::path& root, const host_driver& host, const std::string& name) {
    const card_identity card = identity_of(host.hca.chip);
    const fs::path classes = root / "sys/class";
    const fs::path pci = root / "sys/devices/pci0000:00" / pci_address;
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
                         {"sys_image_guid", guid_text(host.guid)},
                         {"node_desc", name + " " + device_name},
                         {"fw_ver", fmt::format("{}.{}.{}", card.firmware[0], card.firmware[1],
                                                card.firmware[2])},
                         {"hca_type", card.type},
                         {"hw_rev", fmt::format("{:x}", card.revision)},
                         {"board_id", "uhca"}});
    for (std::uint32_t number = 1; number <= hw::port_count; ++number) {
        write_port(device / "ports" / std::to_string(number), host.hca.port_at(number));
    }
    write_files(verbs, {{"ibdev", device_name},
                        {"abi_version", "1"},
                        {"dev", fmt::format("{}:{}", names::verbs_major, names::verbs_minor)}});
    write_files(classes / "infiniband_verbs",
                {{"abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION)}});
    write_files(root / "dev/infiniband", {{names::verbs_file, ""}});
    write_files(driver, {});

    link(pci / "driver", driver);
    link(device / "device", pci);
    link(verbs / "device", pci);
    link(classes / "infiniband" / device_name, device);
    link(classes / "infiniband_verbs" / names::verbs_file, verbs);
}

} // namespace uhca::driver
