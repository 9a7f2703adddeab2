#include "verbs_abi.h"

#include <algorithm>
#include <bit>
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
    if (dladdr(find_function("verbs_set_ops"), &library) == 0 ||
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

template <typename Result, typename... Arguments>
Result call(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(find_function(name))(arguments...);
}

// libibverbs' own part of a context lies before the ibv_context, and grows at its front.
std::size_t hidden_bytes() {
    constexpr std::array<std::pair<int, std::size_t>, 4> words_since{
        {{64, 46}, {62, 44}, {59, 43}, {oldest_release, 40}}};
    const auto* const found = std::ranges::find_if(
        words_since, [](auto entry) { return library_release() >= entry.first; });
    return found->second * sizeof(void*);
}

// The table of operations is kept in alphabetical order, so releases add slots in its middle.
struct added_slot {
    int release;
    std::size_t before;
};

constexpr std::array<added_slot, 17> added_slots{{
    {59, offsetof(context_ops, alloc_mw)},
    {59, offsetof(context_ops, dealloc_mw)},
    {59, offsetof(context_ops, req_notify_cq)},
    {62, offsetof(context_ops, free_context)},
    {62, offsetof(context_ops, query_qp)},
    {64, offsetof(context_ops, alloc_dm)},
    {64, offsetof(context_ops, free_context)},
    {65, offsetof(context_ops, create_counters)},
    {65, offsetof(context_ops, destroy_counters)},
    {65, offsetof(context_ops, modify_cq)},
    {65, offsetof(context_ops, modify_cq)},
    {65, offsetof(context_ops, query_device_ex)},
    {65, offsetof(context_ops, query_device_ex)},
    {65, offsetof(context_ops, read_counters)},
    {65, offsetof(context_ops, reg_dm_mr)},
    {65, offsetof(context_ops, set_ece)},
    {65, offsetof(context_ops, unimport_dm)},
}};

} // namespace

// Through the library's own handle, since the program may have loaded it with RTLD_LOCAL.
void* find_function(const char* name) noexcept {
    static void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    return dlsym(library, name);
}

void register_driver(const device_ops& ops) {
    for (const char* name :
         {"verbs_register_driver_34", "verbs_register_driver_57", "verbs_register_driver_59",
          "verbs_register_driver_64", "verbs_register_driver_65"}) {
        if (find_function(name) != nullptr) {
            call<void>(name, &ops);
        }
    }
}

ibv_context* make_context(ibv_device* device, int command_fd, std::uint32_t driver_id) {
    const std::size_t bytes = hidden_bytes() + sizeof(ibv_context) + sizeof(void*);
    auto* const whole = call<std::byte*>("_verbs_init_and_alloc_context", device, command_fd, bytes,
                                         nullptr, driver_id);
    return whole != nullptr ? reinterpret_cast<ibv_context*>(whole + hidden_bytes()) : nullptr;
}

void* whole_of(ibv_context* opened) {
    return reinterpret_cast<std::byte*>(opened) - hidden_bytes();
}

void set_ops(ibv_context* opened, const context_ops& ops) {
    constexpr std::size_t ours = sizeof(context_ops) / sizeof(void*);
    const auto slots = std::bit_cast<std::array<void*, ours>>(ops);
    std::array<void*, ours + added_slots.size()> table{};
    for (std::size_t index = 0; index < ours; ++index) {
        const auto shift = std::ranges::count_if(added_slots, [index](added_slot added) {
            return added.release <= library_release() && added.before <= index * sizeof(void*);
        });
        table.at(index + shift) = slots.at(index);
    }
    call<void>("verbs_set_ops", whole_of(opened), table.data());
}

void destroy_context(ibv_context* opened) {
    call<void>("verbs_uninit_context", whole_of(opened));
    std::free(whole_of(opened));
}

int get_context(ibv_context* opened, void* command, std::size_t command_size, void* response,
                std::size_t response_size) {
    constexpr const char* name = "ibv_cmd_get_context";
    void* const no_descriptors = nullptr;
    return library_release() >= 57
               ? call<int>(name, whole_of(opened), command, command_size, no_descriptors, response,
                           response_size)
               : call<int>(name, whole_of(opened), command, command_size, response, response_size);
}

int create_cq(ibv_context* opened, const ibv_cq_init_attr_ex& attributes, ibv_cq_ex* cq,
              void* command, std::size_t command_size, void* response, std::size_t response_size) {
    constexpr const char* name = "ibv_cmd_create_cq_ex";
    constexpr std::uint32_t flags = 0;
    void* const no_buffer = nullptr;
    return library_release() >= 59 ? call<int>(name, opened, &attributes, no_buffer, cq, command,
                                               command_size, response, response_size, flags)
                                   : call<int>(name, opened, &attributes, cq, command, command_size,
                                               response, response_size, flags);
}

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
