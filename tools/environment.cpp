#include "environment.h"

#include "os/names.h"

#include <algorithm>
#include <cstdlib>
#include <fmt/format.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

namespace fs = std::filesystem;

// A variable that holds a list of files. Neither has a way to escape its separators.
struct file_list {
    const char* name;
    const char* separators;
    const char* ours;
};
constexpr file_list preloads{"LD_PRELOAD", ": ", names::preload_library};
constexpr file_list drivers{"RDMAV_DRIVERS", ":;", names::provider_stem};

std::string value_of(const char* name, const std::string& fallback = {}) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : fallback;
}

std::vector<std::string> entries_of(const char* name, const char* separators) {
    const std::string text = value_of(name);
    std::vector<std::string> entries;
    for (auto start = text.find_first_not_of(separators); start != std::string::npos;) {
        const auto end = text.find_first_of(separators, start);
        entries.push_back(text.substr(start, end - start));
        start = text.find_first_not_of(separators, end);
    }
    return entries;
}

// Goes by the file's name, so that another installation's copy gives way to ours.
std::vector<std::string> all_but_ours(const file_list& list) {
    auto entries = entries_of(list.name, list.separators);
    std::erase_if(
        entries, [&](const std::string& entry) { return fs::path{entry}.filename() == list.ours; });
    return entries;
}

std::string joined(const std::vector<std::string>& entries) {
    return fmt::format("{}", fmt::join(entries, ":"));
}

// The variable's value with `entry` in front, unless it is among its entries already.
variable including(const char* name, const std::string& entry) {
    const auto entries = entries_of(name, ":");
    if (std::ranges::find(entries, entry) != entries.end()) {
        return {name, value_of(name)};
    }
    return {name, entries.empty() ? entry : entry + ":" + value_of(name)};
}

fs::path library_folder() {
    fs::path folder = installed_libraries();
    if (const auto at = folder.native().find_first_of(":;$"); at != std::string::npos) {
        throw std::runtime_error(fmt::format("the dynamic loader cannot be given the path '{}', "
                                             "because of its '{}'; move uhca to a path without it",
                                             folder.string(), folder.native()[at]));
    }
    for (const char* library : {names::preload_library, names::runtime_library}) {
        if (access((folder / library).c_str(), R_OK) != 0) {
            throw std::runtime_error(fmt::format("'{}' is missing; keep bin/uhca and lib/uhca "
                                                 "together, or build again",
                                                 (folder / library).string()));
        }
    }
    return folder;
}

} // namespace

fs::path installed_libraries() {
    return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/uhca";
}

// Not under TMPDIR or XDG_RUNTIME_DIR: two terminals must agree on it, whatever their settings.
fs::path inherited_folder() {
    return value_of(names::fabric_variable, fmt::format("/tmp/uhca-{}", geteuid()));
}

std::string inherited_host() {
    return value_of(names::host_variable, default_host);
}

provider inherited_provider() {
    return value_of(names::provider_variable) == "stock" ? provider::stock : provider::uhca;
}

variables loader_variables(provider chosen) {
    const fs::path libraries = library_folder();
    variables result;

    // Ours goes last: librspreload, for one, must see a call before we do.
    auto preloaded = all_but_ours(preloads);
    if (libraries.native().find(' ') == std::string::npos) {
        preloaded.push_back(libraries / preloads.ours);
    } else {
        // A space would split the entry. It does not split the search path.
        preloaded.emplace_back(preloads.ours);
        result.push_back(including("LD_LIBRARY_PATH", libraries));
    }
    result.push_back({preloads.name, joined(preloaded)});

    // Ours goes first: the first provider that knows a device gets it.
    auto providers = all_but_ours(drivers);
    if (chosen == provider::uhca) {
        providers.insert(providers.begin(), libraries / drivers.ours);
    }
    result.push_back({drivers.name, joined(providers)});
    result.push_back({names::provider_variable, chosen == provider::stock ? "stock" : ""});

    // A program built with AddressSanitizer otherwise refuses to start behind any preload.
    result.push_back(including("ASAN_OPTIONS", "verify_asan_link_order=0"));
    return result;
}

} // namespace uhca::tool
