// Arbel's doorbell records, and the pages that one context keeps them in.
#pragma once

#include "device_link.h"

#include <array>
#include <mutex>
#include <vector>

namespace uhca::provider {

class record_table {
public:
    struct slot {
        hw::doorbell_record* words;
        std::uint32_t index;
    };

    // `area_bytes` is the size that the driver reported, which is 0 on Tavor.
    record_table(const device_link& link, std::uint32_t area_bytes);
    ~record_table();
    record_table(const record_table&) = delete;
    record_table& operator=(const record_table&) = delete;

    [[nodiscard]] slot take(hw::record_type type);
    void give_back(hw::record_type type, slot taken);

private:
    // The driver ties a page number to its address for good, so a group never shrinks.
    struct group {
        std::vector<std::byte*> pages;
        std::vector<slot> free;
    };

    [[nodiscard]] group& group_of(hw::record_type type);
    void grow(group& full);

    const device_link& _link;
    const std::uint32_t _page_count;
    std::mutex _mutex;
    group _low;  // from index 0 upwards
    group _high; // from the last index downwards
};

// One record, or on Tavor none: its page and index are then 0, as the kernel ABI wants them.
class record {
public:
    record(record_table* table, hw::record_type type)
        : _slot(table != nullptr ? table->take(type) : record_table::slot{}), _table(table),
          _type(type) {}
    ~record() {
        if (_table != nullptr) {
            _table->give_back(_type, _slot);
        }
    }
    record(const record&) = delete;
    record& operator=(const record&) = delete;

    [[nodiscard]] hw::doorbell_record* words() const { return _slot.words; }
    [[nodiscard]] std::uint32_t index() const { return _slot.index; }
    [[nodiscard]] std::uint64_t page() const {
        return reinterpret_cast<std::uintptr_t>(_slot.words) &
               ~std::uintptr_t{hw::record_page_bytes - 1};
    }

    [[nodiscard]] std::uint32_t identity(std::uint32_t queue_number) const {
        return hw::doorbell_record::queue(queue_number) | hw::doorbell_record::type(_type);
    }

    // Says whose record this is, once the device has numbered the queue, and zeroes the counter.
    void assign(std::uint32_t queue_number) const {
        if (_slot.words != nullptr) {
            store_pair(_slot.words, 0, identity(queue_number));
        }
    }

    // Arbel only. The device sees all earlier stores first.
    void publish(const device_link& link, std::uint32_t counter) const {
        link.order_stores();
        _slot.words->counter.store(counter, std::memory_order_release);
    }

private:
    const record_table::slot _slot;
    record_table* const _table;
    const hw::record_type _type;
};

} // namespace uhca::provider
