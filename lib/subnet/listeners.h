#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace uhca::subnet {

// Dropping it ends the calls, also from inside one.
using subscription = std::shared_ptr<void>;

template <typename... Arguments>
class listeners {
public:
    using callback = std::function<void(Arguments...)>;

    [[nodiscard]] subscription add(callback listener) {
        if (_depth == 0) {
            std::erase_if(_all, [](const auto& entry) { return entry.expired(); });
        }
        auto added = std::make_shared<callback>(std::move(listener));
        _all.push_back(added);
        return added;
    }

    void operator()(Arguments... arguments) {
        ++_depth;
        for (std::size_t index = 0, end = _all.size(); index < end; ++index) {
            if (const auto listener = _all[index].lock()) {
                (*listener)(arguments...);
            }
        }
        --_depth;
    }

private:
    std::vector<std::weak_ptr<callback>> _all;
    unsigned _depth = 0;
};

} // namespace uhca::subnet
