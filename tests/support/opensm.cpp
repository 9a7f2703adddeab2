#include "support/opensm.h"

#include "support/settings.h"

namespace uhca::test {
namespace {

constexpr const char* quick_settings = "sminfo_polling_timeout 150\n"
                                       "polling_retry_number 3\n"
                                       "force_log_flush TRUE\n"
                                       "log_file stdout\n";

std::string saved(const std::filesystem::path& file, const std::string& text) {
    std::ofstream{file} << text;
    return file;
}

arguments command_line(const opensm_options& options, const std::filesystem::path& folder) {
    arguments words = options.launcher + arguments{uhca_binary(), "run"};
    if (!options.host.empty()) {
        words = words + arguments{"--node", options.host};
    }
    words = words + arguments{"--", "/usr/sbin/opensm", "--config",
                              saved(folder / "settings", quick_settings)};
    if (!options.partitions.empty()) {
        words = words + arguments{"--Pconfig", saved(folder / "partitions", options.partitions)};
    }
    return words + options.words;
}

std::size_t count_of(const std::string& words, const std::string& text) {
    std::size_t count = 0;
    for (auto at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) {
        ++count;
    }
    return count;
}

} // namespace

opensm::opensm(const opensm_options& options) : _running(command_line(options, _files.path())) {}

verdict opensm::logs(const std::string& words, std::size_t times) {
    const auto has_them = [&] { return count_of(words, _running.out()) >= times; };
    return verdict{wait_until([&] { return has_them() || !process().running(); }) && has_them()}
           << "OpenSM's log:\n"
           << log();
}

} // namespace uhca::test
