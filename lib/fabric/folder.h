// The folder in which a fabric lives.
//
// Whoever holds its lock may change what is in it, and a daemon holds the lock for life. A marker
// file is the first entry to come and the last to go, so one listing tells a fabric's folder from
// one with the user's own files at any moment, also after a crash.
#pragma once

#include "os/file.h"

#include <filesystem>
#include <optional>

namespace uhca::fabric {

// Errors are std::runtime_error, with a text that names the cause and the remedy.
class folder {
public:
    // Empty if there is none. Refuses whatever is neither the user's fabric nor an empty folder of
    // the user's.
    [[nodiscard]] static std::optional<folder> open(const std::filesystem::path& path);
    // Makes the folder unless it exists.
    static void make(const std::filesystem::path& path);
    // Makes one with a fresh name among the temporary files.
    [[nodiscard]] static std::filesystem::path make_temporary();

    // `handle` is an open descriptor of a folder that open() has accepted.
    folder(os::unique_fd handle, std::filesystem::path path);

    // Absolute, and free of symbolic links.
    [[nodiscard]] const std::filesystem::path& path() const { return _path; }
    [[nodiscard]] int fd() const { return _handle.get(); }

    // The lock lasts until every copy of fd() is closed.
    [[nodiscard]] bool try_lock() const;

    // Under the lock: closes the folder to other users, clears what an earlier fabric left, and
    // returns a listening socket. Empty if the folder was removed meanwhile.
    [[nodiscard]] os::unique_fd prepare() const;

    // Under the lock: removes the fabric's entries, and the folder too if we made it.
    void clean() const;

private:
    void clear() const;

    os::unique_fd _handle;
    std::filesystem::path _path;
};

} // namespace uhca::fabric
