#include "device.h"

#include "context.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <link.h>
#include <rdma/mthca-abi.h>
#include <string_view>

namespace uhca::provider {

namespace {

struct claimed_device : abi::device {
    hw::chip mode;
};

constexpr auto pci_matches = [] {
    std::array<abi::match_entry, 2 * hw::pci_devices.size() + 1> table{};
    std::size_t filled = 0;
    for (const std::uint16_t vendor : {hw::pci_vendor_mellanox, hw::pci_vendor_topspin}) {
        for (const hw::pci_device& device : hw::pci_devices) {
            table.at(filled++) = {&device, 0, vendor, device.id, abi::match_entry::by_pci_id};
        }
    }
    return table;
}();

std::string_view variable(const char* name) {
    const char* const value = secure_getenv(name);
    return value != nullptr ? value : "";
}

bool libmthca_is_loaded() {
    const auto is_it = [](dl_phdr_info* library, std::size_t, void*) {
        return std::strstr(library->dlpi_name, "libmthca-rdmav") != nullptr ? 1 : 0;
    };
    return dl_iterate_phdr(is_it, nullptr) != 0;
}

// libibverbs loads its configured providers in no fixed order, and a program that links uhcadv
// loads this one whatever was asked for. So the choice is made here.
bool wanted(abi::sysfs_device* found) {
    const std::string_view choice = variable("UHCA_PROVIDER");
    if (found->match == nullptr || choice == "stock") {
        return false;
    }
    return choice == "uhca" || variable("RDMAV_DRIVERS").find("uhca") != std::string_view::npos ||
           !libmthca_is_loaded();
}

constexpr abi::device_ops driver{
    .name = "uhca",
    .oldest_kernel_abi = MTHCA_UVERBS_ABI_VERSION,
    .newest_kernel_abi = MTHCA_UVERBS_ABI_VERSION,
    .match_table = pci_matches.data(),
    .match_device = wanted,
    .alloc_context =
        [](ibv_device* device, int command_fd, void*) {
            return open_context(device, command_fd, static_cast<claimed_device*>(device)->mode);
        },
    .alloc_device = [](abi::sysfs_device* found) -> abi::device* {
        const auto* const pci = static_cast<const hw::pci_device*>(found->match->driver_data);
        return new (std::nothrow) claimed_device{{}, pci->mode};
    },
    .uninit_device = [](abi::device* device) { delete static_cast<claimed_device*>(device); },
};

[[gnu::constructor]] void announce() {
    const int release = abi::library_release();
    if (release >= abi::oldest_release && release <= abi::newest_release) {
        abi::register_driver(driver);
    } else if (release == 0) {
        std::fputs("uhca: the provider is off, as it cannot tell libibverbs' release from its file "
                   "name; use a libibverbs.so.1 that links to its fully numbered file\n",
                   stderr);
    } else {
        std::fprintf(stderr,
                     "uhca: the provider is off, as it does not know the private ABI of libibverbs "
                     "%d; use a release from %d to %d\n",
                     release, abi::oldest_release, abi::newest_release);
    }
}

} // namespace

bool is_ours(const ibv_device* device) {
    return device != nullptr && static_cast<const abi::device*>(device)->ops == &driver;
}

} // namespace uhca::provider
