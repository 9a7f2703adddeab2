// Memory that the provider itself registers: queues, and Tavor's address vectors.
#pragma once

#include "domain.h"

#include <uhca/uhcadv.h>

namespace uhca::provider {

enum class buffer_use : std::uint32_t {
    qp = UHCADV_RES_TYPE_QP,
    srq = UHCADV_RES_TYPE_SRQ,
    cq = UHCADV_RES_TYPE_CQ,
    address_vectors = 0, // never from a program's allocator: a PD's parent domains share them
};

class device_buffer {
public:
    // Zeroed whole pages from `source`, which may be a parent domain with an allocator, registered
    // in `owner`. Queues lie at I/O address 0, and address vectors at their own address.
    device_buffer(protection_domain& owner, protection_domain& source, std::size_t bytes,
                  buffer_use purpose);
    ~device_buffer();
    device_buffer(const device_buffer&) = delete;
    device_buffer& operator=(const device_buffer&) = delete;

    [[nodiscard]] std::byte* data() const { return _memory; }
    [[nodiscard]] std::uint32_t lkey() const { return _region.lkey; }

private:
    void allocate();
    void release();
    [[nodiscard]] std::uint64_t resource_type() const;

    protection_domain& _source;
    const std::size_t _bytes;
    const buffer_use _purpose;
    std::byte* _memory = nullptr;
    bool _from_program = false;
    abi::region _region{};
};

} // namespace uhca::provider
