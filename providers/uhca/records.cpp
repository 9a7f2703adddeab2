#include "records.h"

#include "refusal.h"

namespace uhca::provider {

namespace {

// The slot to hand out in the given turn. Reversing the bits puts records that are taken together
// far apart, so that the first 64 of a page, which different cores use, share no cache line.
constexpr std::uint32_t slot_for_turn(std::uint32_t turn) {
    std::uint32_t slot = 0;
    for (std::uint32_t bit = 1; bit < hw::records_per_page; bit <<= 1) {
        slot = (slot << 1) | ((turn & bit) != 0 ? 1 : 0);
    }
    return slot;
}

} // namespace

record_table::record_table(const device_link& link, std::uint32_t area_bytes)
    : _link(link), _page_count(area_bytes / hw::record_page_bytes) {}

// Queues that the program has not destroyed live until the device file is closed, which comes
// later. Like their buffers, the pages of their records must never be reused.
record_table::~record_table() {
    for (const group* records : {&_low, &_high}) {
        if (records->free.size() != records->pages.size() * hw::records_per_page) {
            continue;
        }
        for (std::byte* page : records->pages) {
            _link.release(page, page_bytes());
        }
    }
}

record_table::slot record_table::take(hw::record_type type) {
    const std::scoped_lock guard{_mutex};
    group& records = group_of(type);
    if (records.free.empty()) {
        grow(records);
    }
    const slot taken = records.free.back();
    records.free.pop_back();
    return taken;
}

void record_table::give_back(hw::record_type type, slot taken) {
    store_pair(taken.words, 0, 0);
    const std::scoped_lock guard{_mutex};
    group_of(type).free.push_back(taken);
}

record_table::group& record_table::group_of(hw::record_type type) {
    return type == hw::record_type::cq_arm || type == hw::record_type::sq ? _low : _high;
}

void record_table::grow(group& full) {
    // One page stays unused between the groups.
    require(_low.pages.size() + _high.pages.size() + 1 < _page_count, ENOMEM);

    // With room reserved for all, neither what follows nor give_back can fail.
    const auto pages = static_cast<std::uint32_t>(full.pages.size());
    full.pages.reserve(pages + 1);
    full.free.reserve(std::size_t{pages + 1} * hw::records_per_page);
    full.pages.push_back(_link.allocate(page_bytes()));

    auto* const words = reinterpret_cast<hw::doorbell_record*>(full.pages.back());
    const std::uint32_t last_index = _page_count * hw::records_per_page - 1;
    for (std::uint32_t turn = hw::records_per_page; turn-- > 0;) {
        const std::uint32_t from_end = pages * hw::records_per_page + slot_for_turn(turn);
        const std::uint32_t index = &full == &_low ? from_end : last_index - from_end;
        full.free.push_back({words + index % hw::records_per_page, index});
    }
}

} // namespace uhca::provider
