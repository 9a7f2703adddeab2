#include "hca/fabric_memory.h"

namespace uhca::hca {
namespace {

std::uint64_t offset_of_host(std::size_t index) {
    return os::page_ceiling(sizeof(fabric_state)) + (index * os::page_ceiling(sizeof(host)));
}

void make_room(int file, std::size_t hosts) {
    os::checked(ftruncate(file, static_cast<off_t>(offset_of_host(hosts))),
                "cannot size the fabric's shared memory (see ulimit -f)");
}

template <typename T>
T* map_as(int file, std::uint64_t offset) {
    return reinterpret_cast<T*>(os::map_shared(file, offset, sizeof(T), PROT_READ | PROT_WRITE));
}

template <typename T>
void unmap(T* mapped) {
    if (mapped != nullptr) {
        os::unmap_pages({os::address_of(mapped), os::address_of(mapped + 1)});
    }
}

} // namespace

os::unique_fd fabric_memory::create() {
    os::unique_fd file{os::checked(memfd_create("uhca-fabric", MFD_CLOEXEC), "memfd_create")};
    make_room(file.get(), 0);
    return file;
}

fabric_memory::fabric_memory(os::unique_fd file)
    : _file(std::move(file)), _state(map_as<fabric_state>(_file.get(), 0)) {
    if (_state == nullptr) {
        os::fail(errno, "cannot map the fabric's shared memory (see ulimit -v)");
    }
}

fabric_memory::~fabric_memory() {
    for (const auto& mapped : _hosts) {
        unmap(mapped.get());
    }
    unmap(_state);
}

host* fabric_memory::map(host_id id) {
    const auto index = static_cast<std::size_t>(id);
    if (index >= std::min<std::size_t>(_state->host_count.observe(), max_hosts)) {
        return nullptr;
    }
    host* mine = map_as<host>(_file.get(), offset_of_host(index));
    host* earlier = nullptr;
    if (_hosts[index].atomic().compare_exchange_strong(earlier, mine)) {
        return mine;
    }
    unmap(mine);
    return earlier;
}

host& fabric_memory::add_host(hw::chip chip, std::uint32_t mtu) {
    const std::uint32_t index = _state->host_count.get();
    if (index == max_hosts) {
        os::fail(ENOSPC, "a fabric has at most " + std::to_string(max_hosts) + " hosts");
    }
    make_room(_file.get(), index + 1);
    host* added = map_as<host>(_file.get(), offset_of_host(index));
    if (added == nullptr) {
        os::fail(errno, "cannot map a new host's memory (see ulimit -v)");
    }
    added->id = static_cast<host_id>(index);
    added->chip = chip;
    added->mtu = mtu;
    _hosts[index].publish(added);
    _state->host_count.publish(index + 1);
    return *added;
}

} // namespace uhca::hca
