// What the environment asks of this run of the tests.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace uhca::test {

// UHCA_TEST_SEED, or a fixed default.
[[nodiscard]] std::uint64_t seed();

// Whether UHCA_TEST_LONG is 1.
[[nodiscard]] bool long_run();

// Whether UHCA_WAYS lets this process's memory be reached in that way ("adopt", "vm", ...).
[[nodiscard]] bool way_allowed(std::string_view way);

// Whether UHCA_DOORBELL makes our provider ring through the trapped UAR page.
[[nodiscard]] bool doorbells_trapped();

// The path of the uhca command, from UHCA_BIN. Throws if that is not set.
[[nodiscard]] std::string uhca_binary();

} // namespace uhca::test
