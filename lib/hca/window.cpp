#include "hca/window.h"

#include "hca/key_causes.h"
#include "hca/keys.h"

namespace uhca::hca {
namespace {

std::uint32_t given_if(bool wanted, memory::right what) {
    return wanted ? static_cast<std::uint32_t>(what) : 0;
}

} // namespace

outcome bind_window(device& dev, host& on, const qp& pair, const key_space& keys,
                    const hw::bind_segment& segment) {
    using memory::region_state;
    using memory::right;
    constexpr outcome refused = failure(hw::syndrome::window_bind);

    const hw::bind_segment bind = segment;

    const hw::memory_key key{bind.new_rkey.value()};
    memory::region& window = on.region_at(key);
    const auto is_ours = [&] {
        if (window.state() != region_state::absent && window.is_window.get() &&
            window.pd.get() == keys.pd) {
            return true;
        }
        say_why(dev, fate::failed, only(on, pair),
                "a window bind names rkey {}, which is no window in the QP's PD", key);
        return false;
    };
    if (!is_ours()) {
        return refused;
    }
    const held_claim held{window.window_binding};
    if (!held) {
        return outcome::busy;
    }
    if (!is_ours()) {
        return refused;
    }

    const std::uint32_t asked = bind.rights.value();

    const std::uint32_t changing =
        given_if(hw::bind_segment::write.of(asked), right::remote_write) |
        given_if(hw::bind_segment::atomic.of(asked), right::remote_atomic);
    const hw::memory_key target{bind.lkey.value()};
    const std::uint64_t start = bind.address.value();
    const std::uint64_t length = bind.length.value();
    if (length != 0) {
        const auto denied = [&](right needed) {
            explain_denial(dev, fate::failed, only(on, pair), keys,
                           {key_use::bind, hw::opcode::bind_window, needed, target, start, length});
            return refused;
        };
        // A window may be longer than any message, so its two ends are checked.
        const memory::region& region = on.region_at(target);
        memory::span_list<memory::pin_use::requester, true> pinned;
        memory::span& found = pinned.append();
        for (const std::uint64_t byte : {start, start + length - 1}) {
            const access result =
                check_entry(keys, {target, byte, 1}, right::bind, pinned.last_pin(), found);
            if (result != access::granted) {
                return result == access::busy ? outcome::busy : denied(right::bind);
            }
        }
        if (length > region.length.get() ||
            (changing != 0 && !memory::grants(region.rights.get(), right::local_write))) {
            return denied(changing != 0 ? right::local_write : right::bind);
        }
    }

    window.change(region_state::revoked);
    if (memory::worker::current().finds_pinned(window.id.get())) {
        return outcome::busy;
    }
    window.iova.set(start);
    window.address.set(start);
    window.length.set(length);
    window.window_target.set(target);
    window.rights.set(static_cast<std::uint8_t>(
        changing | given_if(hw::bind_segment::read.of(asked), right::remote_read)));
    window.change(key, length != 0 ? region_state::live : region_state::revoked);
    return outcome::done;
}

} // namespace uhca::hca
