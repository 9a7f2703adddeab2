#include "fabric/folder.h"

#include "os/message_socket.h"
#include "os/names.h"

#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <fmt/core.h>
#include <stdexcept>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace uhca::fabric {
namespace {

namespace fs = std::filesystem;

// The entries with the names in os/names.h are ours.
constexpr const char* in_use_marker = "uhca-fabric";
// So is the folder itself. Its maker adds this without the lock, which a rival may have won.
constexpr const char* made_marker = "uhca-made";

[[noreturn]] void refuse(const fs::path& path, std::string_view cause) {
    throw std::runtime_error(fmt::format("the fabric folder '{}' {}; set {} to a new or empty "
                                         "folder of your own",
                                         path.string(), cause, names::fabric_variable));
}

[[noreturn]] void refuse_for_errno(const fs::path& path, std::string_view participle) {
    refuse(path, fmt::format("cannot be {} ({})", participle, std::strerror(errno)));
}

// With a trailing "/" or "/.", the kernel would follow a final link before we saw its owner.
fs::path trimmed(fs::path path) {
    while (path.has_relative_path() && path.has_parent_path() &&
           (!path.has_filename() || path.filename() == ".")) {
        path = path.parent_path();
    }
    return path;
}

bool add_marker(const fs::path& marker) {
    return static_cast<bool>(os::open_file(marker, O_WRONLY | O_CREAT | O_NOFOLLOW));
}

// Returns the type of the user's own `file`.
mode_t check_owner(const os::unique_fd& file, const fs::path& path) {
    struct stat facts{};
    os::checked(fstat(file.get(), &facts), "fstat");
    if (facts.st_uid != geteuid()) {
        refuse(path, fmt::format("{} another user (uid {})",
                                 S_ISLNK(facts.st_mode) ? "is a link made by" : "belongs to",
                                 facts.st_uid));
    }
    return facts.st_mode & S_IFMT;
}

bool is_fabric_or_empty(int handle) {
    bool empty = true;
    std::error_code removed; // which leaves it empty
    for (const auto& entry : fs::directory_iterator{os::path_of(handle), removed}) {
        const fs::path name = entry.path().filename();
        struct stat facts{};
        // Another user may have put a marker into a folder that was open to all.
        if ((name == in_use_marker || name == made_marker) &&
            (lstat(entry.path().c_str(), &facts) != 0 || facts.st_uid == geteuid())) {
            return true;
        }
        empty = false;
    }
    return empty;
}

} // namespace

std::optional<folder> folder::open(const fs::path& path) {
    const fs::path name = trimmed(path);
    os::unique_fd found = os::open_file(name, O_PATH | O_NOFOLLOW);
    if (!found) {
        if (errno == ENOENT) {
            return std::nullopt;
        }
        refuse_for_errno(path, "reached");
    }
    if (check_owner(found, path) == S_IFLNK) {
        found = os::open_file(name, O_PATH);
        if (!found) {
            refuse(path, "is a link that leads nowhere");
        }
    }
    if (check_owner(found, path) != S_IFDIR) {
        refuse(path, "is not a folder");
    }
    os::unique_fd handle = os::open_file(os::path_of(found.get()), O_RDONLY | O_DIRECTORY);
    if (!handle) {
        refuse_for_errno(path, "read");
    }
    if (!is_fabric_or_empty(handle.get())) {
        refuse(path, "holds other files");
    }
    fs::path resolved = fs::read_symlink(os::path_of(handle.get()));
    return folder{std::move(handle), std::move(resolved)};
}

void folder::make(const fs::path& path) {
    if (mkdir(trimmed(path).c_str(), S_IRWXU) == 0) {
        add_marker(path / made_marker);
    } else if (errno != EEXIST) {
        refuse_for_errno(path, "created");
    }
}

fs::path folder::make_temporary() {
    const char* chosen = std::getenv("TMPDIR");
    const fs::path parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
    std::string name = parent / "uhca-private-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
        throw std::runtime_error(
            fmt::format("no private fabric folder can be created in '{}' ({}); "
                        "set TMPDIR to a folder that you can write",
                        parent.string(), std::strerror(errno)));
    }
    add_marker(fs::path{name} / made_marker);
    return name;
}

folder::folder(os::unique_fd handle, fs::path path)
    : _handle(std::move(handle)), _path(std::move(path)) {}

bool folder::try_lock() const {
    if (flock(fd(), LOCK_EX | LOCK_NB) == 0) {
        return true;
    }
    if (errno != EWOULDBLOCK) {
        refuse_for_errno(_path, "locked");
    }
    return false;
}

os::unique_fd folder::prepare() const {
    if (fchmod(fd(), S_IRWXU) != 0 || !add_marker(fs::path{os::path_of(fd())} / in_use_marker)) {
        if (errno == ENOENT) {
            return {};
        }
        refuse_for_errno(_path, "written");
    }
    clear();
    try {
        os::unique_fd listener = os::listen_in(fd(), names::socket);
        os::checked(fchmodat(fd(), names::socket, S_IRUSR | S_IWUSR, 0), "chmod");
        return listener;
    } catch (const std::system_error& error) {
        clean();
        refuse(_path, fmt::format("cannot hold a socket ({})", error.code().message()));
    }
}

void folder::clean() const {
    if (faccessat(fd(), in_use_marker, F_OK, 0) == 0) {
        clear();
        unlinkat(fd(), in_use_marker, 0);
    }
    if (unlinkat(fd(), made_marker, 0) == 0) {
        rmdir(_path.c_str()); // fails, as it should, if the user has put files there
    }
}

// Goes through the descriptor: if the user removed the folder, its path may be another fabric's.
void folder::clear() const {
    unlinkat(fd(), names::socket, 0);
    std::error_code ignored;
    fs::remove_all(fs::path{os::path_of(fd())} / names::hosts, ignored);
}

} // namespace uhca::fabric
