#pragma once

#include "os/pages.h"

#include <bit>
#include <map>
#include <set>
#include <tuple>
#include <vector>

namespace uhca::memory {

// Finds the ranges that overlap a given one. They are kept apart by order of magnitude, so that one
// huge range does not make each search visit all the small ones.
template <typename Value>
class range_index {
public:
    void insert(os::range at, Value value) {
        _by_size[size_class(at)].emplace(at.begin, at.end, value);
    }

    void erase(os::range at, Value value) {
        const auto found = _by_size.find(size_class(at));
        if (found != _by_size.end() && found->second.erase({at.begin, at.end, value}) != 0 &&
            found->second.empty()) {
            _by_size.erase(found);
        }
    }

    [[nodiscard]] std::vector<Value> overlapping(os::range wanted) const {
        std::vector<Value> found;
        for (const auto& [log_size, ranges] : _by_size) {
            const std::uint64_t longest = log_size == 64 ? ~0ULL : (1ULL << log_size) - 1;
            for (auto at =
                     ranges.lower_bound({wanted.begin - std::min(wanted.begin, longest), 0, {}});
                 at != ranges.end() && std::get<0>(*at) < wanted.end; ++at) {
                if (const auto& [begin, end, value] = *at; wanted.overlaps({begin, end})) {
                    found.push_back(value);
                }
            }
        }
        return found;
    }

private:
    static unsigned size_class(os::range at) { return 64 - std::countl_zero(at.size()); }

    std::map<unsigned, std::set<std::tuple<std::uint64_t, std::uint64_t, Value>>> _by_size;
};

} // namespace uhca::memory
