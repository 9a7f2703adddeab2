// Memory regions and windows, the program's and our own.
#include "device_buffer.h"

#include "context.h"
#include "refusal.h"

#include <algorithm>
#include <cstring>
#include <rdma/ib_user_ioctl_verbs.h>

namespace uhca::provider {

namespace {

int register_region(abi::region& region, ibv_pd* pd, void* address, std::size_t length,
                    std::uint64_t iova, int access, std::uint32_t driver_attributes) {
    abi::command<ib_uverbs_reg_mr, mthca_reg_mr> command{.driver{.mr_attrs = driver_attributes}};
    abi::response<ib_uverbs_reg_mr_resp> response{};
    return abi::ibv_cmd_reg_mr(pd, address, length, iova, access, &region, &command, sizeof command,
                               &response, sizeof response);
}

struct memory_region : abi::region {
    use_of<protection_domain> domain;
};

struct memory_window : ibv_mw {
    use_of<protection_domain> domain;
};

ibv_mr* reg_mr(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova, int access) {
    return object_from([&] {
        auto region = std::make_unique<memory_region>();
        region->domain = use(&protection_domain::of(pd));
        check(register_region(*region, pd, address, length, iova, access, 0));
        return region.release();
    });
}

int rereg_mr(abi::region* region, int flags, ibv_pd* pd, void* address, std::size_t length,
             int access) {
    return status_of([&] {
        use_of<protection_domain> new_domain;
        if ((flags & IBV_REREG_MR_CHANGE_PD) != 0) {
            new_domain = use(&protection_domain::checked(pd, region->context));
        }
        abi::command<ib_uverbs_rereg_mr> command{};
        abi::response<ib_uverbs_rereg_mr_resp> response{};
        check(abi::ibv_cmd_rereg_mr(region, flags, address, length,
                                    reinterpret_cast<std::uintptr_t>(address), access, pd, &command,
                                    sizeof command, &response, sizeof response));
        if (new_domain != nullptr) {
            static_cast<memory_region*>(region)->domain = std::move(new_domain);
        }
    });
}

int dereg_mr(abi::region* region) {
    return status_of([&] {
        check(abi::ibv_cmd_dereg_mr(region));
        delete static_cast<memory_region*>(region);
    });
}

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
    return object_from([&] {
        require(number_in(type) != IBV_MW_TYPE_2, EOPNOTSUPP);
        require(number_in(type) == IBV_MW_TYPE_1, EINVAL);
        auto window = std::make_unique<memory_window>();
        window->domain = use(&protection_domain::of(pd));
        abi::command<ib_uverbs_alloc_mw> command{};
        abi::response<ib_uverbs_alloc_mw_resp> response{};
        check(abi::ibv_cmd_alloc_mw(pd, type, window.get(), &command, sizeof command, &response,
                                    sizeof response));
        return window.release();
    });
}

int dealloc_mw(ibv_mw* window) {
    return status_of([&] {
        check(abi::ibv_cmd_dealloc_mw(window));
        delete static_cast<memory_window*>(window);
    });
}

std::size_t whole_pages(std::size_t bytes) {
    return (std::max<std::size_t>(bytes, 1) + page_bytes() - 1) & ~(page_bytes() - 1);
}

} // namespace

device_buffer::device_buffer(protection_domain& owner, protection_domain& source, std::size_t bytes,
                             buffer_use purpose)
    : _source(source), _bytes(whole_pages(bytes)), _purpose(purpose) {
    allocate();
    const bool device_writes = purpose == buffer_use::cq;
    const std::uint64_t iova =
        purpose == buffer_use::address_vectors ? reinterpret_cast<std::uintptr_t>(_memory) : 0;
    const int error = register_region(_region, &owner, _memory, _bytes, iova,
                                      device_writes ? IBV_ACCESS_LOCAL_WRITE : 0,
                                      device_writes ? MTHCA_MR_DMASYNC : 0);
    if (error != 0) {
        release();
        throw refusal{error};
    }
}

// Memory that the device may still reach is not for reuse.
device_buffer::~device_buffer() {
    if (abi::ibv_cmd_dereg_mr(&_region) == 0) {
        release();
    }
}

void device_buffer::allocate() {
    void* offered = IBV_ALLOCATOR_USE_DEFAULT;
    if (_source.allocate != nullptr) {
        offered = _source.allocate(&_source, _source.allocator_context, _bytes, page_bytes(),
                                   resource_type());
        require(offered != nullptr, ENOMEM);
    }
    if (offered == IBV_ALLOCATOR_USE_DEFAULT) {
        _memory = _source.device.link.allocate(_bytes);
        return;
    }
    _memory = static_cast<std::byte*>(offered);
    _from_program = true;
    if (reinterpret_cast<std::uintptr_t>(offered) % page_bytes() != 0) {
        release();
        throw refusal{EINVAL};
    }
    // The allocator is meant to do this, but rdma-core's own tests pass one that does not.
    std::memset(_memory, 0, _bytes);
}

void device_buffer::release() {
    if (_from_program) {
        _source.release(&_source, _source.allocator_context, _memory, resource_type());
    } else {
        _source.device.link.release(_memory, _bytes);
    }
}

std::uint64_t device_buffer::resource_type() const {
    return (std::uint64_t{RDMA_DRIVER_MTHCA} << 32) | static_cast<std::uint32_t>(_purpose);
}

void add_memory_verbs(abi::context_ops& ops) {
    ops.reg_mr = reg_mr;
    ops.rereg_mr = rereg_mr;
    ops.dereg_mr = dereg_mr;
    ops.alloc_mw = alloc_mw;
    ops.dealloc_mw = dealloc_mw;
}

} // namespace uhca::provider
