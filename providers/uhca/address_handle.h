// Address handles, which on these cards are made without the driver.
#pragma once

#include "device_buffer.h"
#include "hw/address_vector.h"

#include <list>
#include <mutex>
#include <vector>

namespace uhca::provider {

// Tavor reads a datagram's address vector from a region in the QP's PD. These are that PD's.
class vector_pool {
public:
    struct slot {
        hw::address_vector* vector;
        std::uint32_t lkey;
    };

    explicit vector_pool(protection_domain& domain) : _domain(domain) {}

    [[nodiscard]] slot take();
    void give_back(slot taken);
    // Only while no slot is taken.
    void release_pages();

private:
    protection_domain& _domain;
    std::mutex _mutex;
    std::list<device_buffer> _buffers;
    std::size_t _capacity = 0;
    std::vector<slot> _free;
};

struct address_handle : ibv_ah {
    hw::address_vector vector;    // Arbel copies this into each WQE
    vector_pool::slot registered; // Tavor points each WQE at this copy
    use_of<protection_domain> domain;
};

} // namespace uhca::provider
