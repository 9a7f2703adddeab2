#pragma once

#include "os/owner.h"

#include <cstdlib>
#include <filesystem>

namespace uhca::test {

// A new, empty folder, which goes with all that is in it.
class scratch_folder {
public:
    scratch_folder() {
        std::string name = std::filesystem::temp_directory_path() / "uhca-test-XXXXXX";
        _path = os::made(mkdtemp(name.data()), "mkdtemp");
    }
    scratch_folder(const scratch_folder&) = delete;
    scratch_folder& operator=(const scratch_folder&) = delete;
    ~scratch_folder() {
        std::error_code ignored;
        std::filesystem::remove_all(_path, ignored);
    }

    [[nodiscard]] const std::filesystem::path& path() const { return _path; }

private:
    std::filesystem::path _path;
};

} // namespace uhca::test
