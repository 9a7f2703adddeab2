#include "reachability.h"

#include "os/file.h"

#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <link.h>
#include <sstream>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

namespace fs = std::filesystem;

fs::path find_on_path(const std::string& program) {
    const char* path = std::getenv("PATH");
    if (program.find('/') != std::string::npos || path == nullptr) {
        return program;
    }
    std::istringstream folders{path};
    for (std::string folder; std::getline(folders, folder, ':');) {
        if (fs::path candidate = fs::path{folder} / program; access(candidate.c_str(), X_OK) == 0) {
            return candidate;
        }
    }
    return {};
}

template <typename T>
bool read_at(const os::unique_fd& file, std::uint64_t offset, T& value) {
    return pread(file.get(), &value, sizeof(value), static_cast<off_t>(offset)) == sizeof(value);
}

bool is_static(const fs::path& path) {
    const os::unique_fd file = os::open_file(path, O_RDONLY | O_NONBLOCK);
    ElfW(Ehdr) header{};
    if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_phentsize != sizeof(ElfW(Phdr))) {
        return false;
    }
    for (std::size_t index = 0; index < header.e_phnum; ++index) {
        ElfW(Phdr) segment{};
        if (!read_at(file, header.e_phoff + (index * sizeof(segment)), segment) ||
            segment.p_type == PT_INTERP) {
            return false;
        }
    }
    // The loader has no interpreter either, and obeys LD_PRELOAD when it is run by name.
    return !path.filename().native().starts_with("ld-");
}

bool gains_privileges(const fs::path& path) {
    struct stat file{};
    if (stat(path.c_str(), &file) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
        return false;
    }
    return ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) ||
           ((file.st_mode & S_ISGID) != 0 && file.st_gid != getgid()) ||
           (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0);
}

} // namespace

std::optional<std::string> why_unreachable(const std::string& program) {
    const fs::path path = find_on_path(program);
    if (gains_privileges(path)) {
        return "'" + program + "' is setuid or otherwise privileged, so it will see no device; " +
               "run an unprivileged copy, or put 'uhca run' after it";
    }
    if (is_static(path)) {
        return "'" + program + "' is linked statically, so it will see no device, though " +
               "programs that it starts will; link it dynamically if it needs one";
    }
    return std::nullopt;
}

} // namespace uhca::tool
