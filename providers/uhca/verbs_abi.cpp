#include "verbs_abi.h"

#include <charconv>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <string_view>

namespace uhca::provider::abi {

namespace {

// No call reports the release, but the file is named libibverbs.so.1.<ABI>.<release>.<patch>.
int release_from_file_name() {
    Dl_info library{};
    std::array<char, PATH_MAX> path{};
    if (dladdr(reinterpret_cast<void*>(&verbs_set_ops), &library) == 0 ||
        realpath(library.dli_fname, path.data()) == nullptr) {
        return 0;
    }
    constexpr std::string_view stem = "/libibverbs.so.1.";
    const std::string_view name{path.data()};
    const std::size_t start = name.rfind(stem);
    const std::size_t dot =
        start == std::string_view::npos ? start : name.find('.', start + stem.size());
    int release = 0;
    if (dot != std::string_view::npos) {
        std::from_chars(name.data() + dot + 1, name.data() + name.size(), release);
    }
    return release;
}

} // namespace

int library_release() {
    static const int release = release_from_file_name();
    return release;
}

void queue_pair::mark_extended() {
    constexpr std::uint32_t extended = 1U << 1;
    const int release = library_release();
    const std::size_t added_members = (release >= 44 ? 1 : 0) + (release >= 45 ? 1 : 0);
    const std::size_t mask_offset =
        offsetof(ibv_qp_ex, wr_abort) + (1 + added_members) * sizeof(void*);
    std::memcpy(reinterpret_cast<std::byte*>(this) + mask_offset, &extended, sizeof extended);
}

} // namespace uhca::provider::abi
