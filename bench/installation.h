// Where the other parts of uhca are, seen from lib/uhca/uhca-bench.
#pragma once

#include <filesystem>

namespace uhca::bench {

[[nodiscard]] inline std::filesystem::path own_program() {
    return std::filesystem::read_symlink("/proc/self/exe");
}

[[nodiscard]] inline std::filesystem::path pool_module() {
    return own_program().replace_filename("libuhca-bench-pool.so");
}

[[nodiscard]] inline std::filesystem::path uhca_command() {
    return (own_program().parent_path() / "../../bin/uhca").lexically_normal();
}

} // namespace uhca::bench
