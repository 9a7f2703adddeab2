#pragma once

#include "floors.h"

#include <functional>

namespace uhca::floors {

void pin_to(unsigned cpu);

// Zeroed and page-aligned, shared with later children, and never freed.
[[nodiscard]] std::byte* shared_pages(std::size_t bytes);

// Runs side 0 here and side 1 in a child, each on its CPU, and returns side 0's result. Both spin,
// so if either fails, the other ends too.
[[nodiscard]] double run_both(const settings& given, const std::function<double(int side)>& body);

} // namespace uhca::floors
