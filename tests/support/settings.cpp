#include "support/settings.h"

#include "os/names.h"

#include <cstdlib>
#include <stdexcept>

namespace uhca::test {
namespace {

std::string variable(const char* name, const char* when_unset = "") {
    const char* value = std::getenv(name);
    return value != nullptr ? value : when_unset;
}

} // namespace

std::uint64_t seed() {
    return std::stoull(variable("UHCA_TEST_SEED", "25218"));
}

bool long_run() {
    return variable("UHCA_TEST_LONG") == "1";
}

bool way_allowed(std::string_view way) {
    const std::string name{way};
    return ("," + variable(names::ways_variable, name.c_str()) + ",").find("," + name + ",") !=
           std::string::npos;
}

bool doorbells_trapped() {
    return variable(names::doorbell_variable) == "trap";
}

std::string uhca_binary() {
    std::string path = variable("UHCA_BIN");
    if (path.empty()) {
        throw std::runtime_error("UHCA_BIN is not set: run this test through ctest");
    }
    return path;
}

} // namespace uhca::test
