// Which of a subnet's managers is to be master.
//
// A built-in manager sits on a switch, where no program can run; that is how one knows another. It
// yields to every manager of another kind, whatever their priorities. Of two built-in masters the
// one with the lower GUID stays. Only a master sets IsSM, so that OpenSM never hands over to a
// built-in manager that has stepped aside.
#pragma once

#include "subnet/manager/chart.h"

#include <optional>

namespace uhca::subnet::sm {

// As SMInfo has it.
enum class manager_state : std::uint8_t { not_active, discovering, standby, master };
// The modifier of a Set of SMInfo.
enum class manager_signal : std::uint32_t { hand_over = 1, acknowledge = 2 };

// Another manager, that has answered.
struct rival {
    const station* at;
    manager_state state;
    std::uint8_t priority;

    [[nodiscard]] bool is_built_in() const { return at->is_switch; }
};

struct election {
    enum class outcome : std::uint8_t {
        manage,
        wait, // for the other to hand over, or to make up its mind
        hand_over,
        stand_by,
    };

    outcome next;
    std::optional<rival> other{};
};

[[nodiscard]] election elect(std::uint64_t own_guid, bool is_master, std::vector<rival> rivals);

} // namespace uhca::subnet::sm
