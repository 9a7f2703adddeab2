#include "os/names.h"
#include "preload/wrapper.h"

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>
#include <pthread.h>

namespace uhca::preload {

namespace {

// The runtime lies beside this library.
void load() {
    Dl_info self{};
    dladdr(&habits, &self);
    const char* slash = std::strrchr(self.dli_fname, '/');
    const int folder_length = slash == nullptr ? 0 : static_cast<int>(slash + 1 - self.dli_fname);
    std::array<char, PATH_MAX> path{};
    static_cast<void>(std::snprintf(path.data(), path.size(), "%.*s%s", folder_length,
                                    self.dli_fname, names::runtime_library));
    void* library = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
    void* start = library != nullptr ? dlsym(library, driver::runtime_start_symbol) : nullptr;
    if (start == nullptr) {
        dprintf(STDERR_FILENO, "uhca: %s\n", dlerror()); // NOLINT(concurrency-mt-unsafe)
        return;
    }
    loaded_runtime = reinterpret_cast<driver::runtime_start>(start)(&habits);
}

} // namespace

const driver::runtime_entries* load_runtime() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (runtime() == nullptr) {
        errno = ELIBACC;
    }
    return runtime();
}

} // namespace uhca::preload
