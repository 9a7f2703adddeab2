// A second process that does what the test tells it, so that a test of several processes reads from
// top to bottom.
#pragma once

#include "support/peer.h"

#include <array>
#include <bit>
#include <variant>

namespace uhca::test {

// A forked child that owns a State. Tasks travel as their bytes, which works because both processes
// run one image: a task must capture by value, and only plain data.
template <typename State>
class actor : public peer {
    template <typename Task>
    using returned = std::invoke_result_t<Task, State&>;
    template <typename Task>
    using reply =
        std::conditional_t<std::is_void_v<returned<Task>>, std::monostate, returned<Task>>;
    using performer = void (*)(State&, const channel&);

public:
    actor() : actor([] {}) {}
    // `prepare` runs in the child before the State is made.
    explicit actor(const std::function<void()>& prepare)
        : peer([&](const channel& parent) {
              prepare();
              State state;
              for (;;) {
                  parent.receive<performer>(std::chrono::hours{1})(state, parent);
              }
          }) {}

    // Returns at once. Calling the result waits for the task and gives its value.
    template <plain_data Task>
    [[nodiscard]] auto start(const Task& task) const {
        send(performer{perform<Task>});
        send(task);
        return [this] { return receive<reply<Task>>(); };
    }

    template <plain_data Task>
    auto operator()(const Task& task) const { // NOLINT(modernize-use-nodiscard): most give nothing
        return start(task)();
    }

private:
    template <typename Task>
    static void perform(State& state, const channel& parent) {
        const auto task =
            std::bit_cast<Task>(parent.receive<std::array<std::byte, sizeof(Task)>>());
        if constexpr (std::is_void_v<returned<Task>>) {
            task(state);
            parent.send(std::monostate{});
        } else {
            parent.send(task(state));
        }
    }
};

} // namespace uhca::test
