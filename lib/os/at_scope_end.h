#pragma once

namespace uhca::os {

template <typename Action>
class at_scope_end {
public:
    explicit at_scope_end(Action action) : _action(action) {}
    at_scope_end(const at_scope_end&) = delete;
    at_scope_end& operator=(const at_scope_end&) = delete;
    ~at_scope_end() { _action(); }

private:
    Action _action;
};

} // namespace uhca::os
