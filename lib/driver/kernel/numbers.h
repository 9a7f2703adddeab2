#pragma once

#include "hw/chip.h"
#include "os/file.h"

#include <vector>

namespace uhca::driver {

// Gives out the numbers of one device table. Indices are reused soon, so that the sparse table
// stays small; the bits above the index change with each use, so that a stale number matches
// nothing.
class number_pool {
public:
    // `salt` keeps different hosts from counting alike, which would hide a mixed-up key or QPN.
    number_pool(hw::table_size table, unsigned number_bits, std::uint32_t salt)
        : _table(table), _variants((std::uint64_t{1} << number_bits) / table.entries), _salt(salt) {
    }

    [[nodiscard]] bool is_exhausted() const {
        return _free.empty() && _uses.size() == _table.usable();
    }

    [[nodiscard]] std::uint32_t take() {
        if (is_exhausted()) {
            os::fail(ENOMEM);
        }
        if (_free.empty()) {
            _free.push_back(static_cast<std::uint32_t>(_uses.size()));
            _uses.push_back(0);
        }
        const std::uint32_t slot = _free.back();
        _free.pop_back();
        // The upper bits are never all zero, nor all one: such numbers have meanings of their own.
        constexpr std::uint64_t spread = 37;
        const std::uint64_t upper =
            _variants == 1 ? 0 : 1 + ((_uses[slot]++ + (spread * slot) + _salt) % (_variants - 2));
        return static_cast<std::uint32_t>((upper * _table.entries) + _table.reserved + slot);
    }

    // Calls `visit` with each index that has ever been given out.
    template <typename Visit>
    void for_each_index(Visit visit) const {
        for (std::uint32_t slot = 0; slot < _uses.size(); ++slot) {
            visit(_table.reserved + slot);
        }
    }

    void give_back(std::uint32_t number) {
        _free.push_back(_table.index_of(number) - _table.reserved);
    }

private:
    hw::table_size _table;
    std::uint64_t _variants;
    std::uint32_t _salt;
    std::vector<std::uint32_t> _uses;
    std::vector<std::uint32_t> _free;
};

} // namespace uhca::driver
