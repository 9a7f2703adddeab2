#include "memory/unmap_watch.h"

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

namespace uhca::memory {
namespace {

// Raw, because the preload takes a call of ioctl for the program's own use of userfaultfd.
long control(int file, unsigned long request, void* argument) {
    return syscall(SYS_ioctl, long{file}, request, argument);
}

} // namespace

os::unique_fd unmap_watch::open_own() {
    os::unique_fd file{static_cast<int>(
        syscall(SYS_userfaultfd, long{O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY}))};
    uffdio_api api{.api = UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP};
    return file && control(file.get(), UFFDIO_API, &api) == 0 ? std::move(file) : os::unique_fd{};
}

void unmap_watch::add(os::range pages) {
    uffdio_register request{.range = {pages.begin, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
    control(file(), UFFDIO_REGISTER, &request);
}

std::optional<os::range> unmap_watch::next_unmapped() {
    uffd_msg message{};
    while (read(file(), &message, sizeof(message)) == sizeof(message)) {
        if (message.event == UFFD_EVENT_UNMAP) {
            return os::range{message.arg.remove.start, message.arg.remove.end};
        }
    }
    return std::nullopt;
}

bool unmap_watch::is_behind() {
    // The kernel refuses this request while the map is changing, before it looks at the range.
    uffdio_writeprotect nothing{};
    return control(file(), UFFDIO_WRITEPROTECT, &nothing) < 0 && errno == EAGAIN;
}

} // namespace uhca::memory
