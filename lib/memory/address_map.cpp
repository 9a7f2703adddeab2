#include "memory/address_map.h"

#include "os/file.h"

#include <array>
#include <charconv>
#include <climits>
#include <cstring>
#include <fcntl.h>
#include <filesystem>
#include <optional>
#include <sys/ioctl.h>

namespace uhca::memory {
namespace {

// The thread's own folder: the process's is empty once its main thread has exited.
constexpr std::string_view own_folder = "/proc/thread-self/";

// Reads a number and drops the separator after it.
std::uint64_t take_number(std::string_view& text, int base) {
    std::uint64_t value = 0;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), value, base).ptr;
    text.remove_prefix(std::min<std::size_t>(end - text.data() + 1, text.size()));
    return value;
}

bool starts_mapping(std::string_view line) {
    return !line.empty() && (line[0] < 'A' || line[0] > 'Z'); // smaps' other lines are capitalised
}

os::unique_fd open_own(std::string_view name) {
    const std::string path = std::string{own_folder}.append(name);
    os::unique_fd file = os::open_file(path, O_RDONLY);
    if (!file) {
        os::fail(errno, "cannot open " + path);
    }
    return file;
}

template <typename Enough>
std::string read_text(const os::unique_fd& file, Enough enough) {
    std::string text;
    std::array<char, 4096> chunk{};
    while (!enough(text)) {
        const long size = os::checked(
            syscall(SYS_read, long{file.get()}, chunk.data(), chunk.size()), "cannot read /proc");
        if (size == 0) {
            break;
        }
        text.append(chunk.data(), size);
    }
    return text;
}

// Calls `each` with the complete lines of `text` from `from` on, and returns where they end.
template <typename Each>
std::size_t for_lines(std::string_view text, std::size_t from, Each each) {
    for (std::size_t end = 0; (end = text.find('\n', from)) != std::string_view::npos;
         from = end + 1) {
        each(text.substr(from, end - from));
    }
    return from;
}

mapping parse_mapping(std::string_view line) {
    constexpr int hex = 16;
    mapping found{};
    found.pages.begin = take_number(line, hex);
    found.pages.end = take_number(line, hex);
    found.protection = (line.at(0) == 'r' ? PROT_READ : 0) | (line.at(1) == 'w' ? PROT_WRITE : 0) |
                       (line.at(2) == 'x' ? PROT_EXEC : 0);
    found.shared = line.at(3) == 's';
    line = line.substr(5);
    found.offset = take_number(line, hex);
    found.device = take_number(line, hex) << 32;
    found.device |= take_number(line, hex);
    found.inode = take_number(line, 10);
    found.path = line.substr(std::min(line.find_first_not_of(' '), line.size()));
    return found;
}

std::string lines_until(const os::unique_fd& file, std::uint64_t until) {
    std::size_t scanned = 0;
    return read_text(file, [&](std::string_view text) {
        bool past = false;
        scanned = for_lines(text, scanned, [&](std::string_view line) {
            past = past || (starts_mapping(line) && take_number(line, 16) >= until);
        });
        return past;
    });
}

// Linux's struct procmap_query, which Debian 12's headers lack.
struct mapping_query {
    std::uint64_t size = sizeof(mapping_query);
    std::uint64_t also_next = 0x10; // the mapping at the address, or else the next one
    std::uint64_t address;
    std::uint64_t begin, end, rights, page_size, offset, inode;
    std::uint32_t major, minor, name_size, build_id_size;
    char* name;
    char* build_id;
};

// The lines that the maps file has for these addresses. Empty if the kernel cannot tell.
std::optional<std::string> query_lines(const os::unique_fd& file, os::range wanted) {
    std::string text;
    std::array<char, PATH_MAX> name{};
    while (!wanted.empty()) {
        mapping_query found{.address = wanted.begin, .name_size = name.size(), .name = name.data()};
        if (syscall(SYS_ioctl, long{file.get()}, _IOWR('f', 17, mapping_query), &found) != 0) {
            return errno == ENOENT ? std::optional{text} : std::nullopt;
        }
        const auto letter = [&found](unsigned bit, char given) {
            return (found.rights & bit) != 0 ? given : '-';
        };
        std::array<char, 128> numbers{};
        std::snprintf(numbers.data(), numbers.size(), "%lx-%lx %c%c%c%c %lx %x:%x %lu ",
                      found.begin, found.end, letter(1, 'r'), letter(2, 'w'), letter(4, 'x'),
                      letter(8, 's'), found.offset, found.major, found.minor, found.inode);
        text.append(numbers.data())
            .append(name.data(), found.name_size == 0 ? 0 : std::strcspn(name.data(), "\n")) +=
            '\n';
        wanted.begin = found.end;
    }
    return text;
}

} // namespace

bool mapping::was_given_back() const {
    constexpr std::string_view prefix = "/memfd:";
    return !shared && path.starts_with(prefix) &&
           path.substr(prefix.size()).starts_with(arena_name);
}

address_map::address_map(bool with_flags, std::uint64_t until)
    : _text(lines_until(open_own(with_flags ? "smaps" : "maps"), until)) {
    parse();
}

address_map::address_map(os::range wanted) {
    const os::unique_fd file = open_own("maps");
    std::optional<std::string> queried = query_lines(file, wanted);
    _text = queried ? std::move(*queried) : lines_until(file, wanted.end);
    parse();
}

void address_map::parse() {
    for_lines(_text, 0, [this](std::string_view line) {
        if (starts_mapping(line)) {
            // While other threads change the map, a line can repeat part of those before it.
            const mapping next = parse_mapping(line);
            while (!_mappings.empty() && _mappings.back().pages.begin >= next.pages.begin) {
                _mappings.pop_back();
            }
            if (!_mappings.empty()) {
                _mappings.back().pages.end = std::min(_mappings.back().pages.end, next.pages.begin);
            }
            _mappings.push_back(next);
        } else if (constexpr std::string_view label = "VmFlags:"; line.starts_with(label)) {
            _mappings.back().flags = line.substr(label.size());
        }
    });
}

std::span<const mapping> address_map::overlapping(os::range wanted) const {
    const auto first = std::ranges::partition_point(
        _mappings, [&](const mapping& m) { return m.pages.end <= wanted.begin; });
    const auto last = std::partition_point(
        first, _mappings.end(), [&](const mapping& m) { return m.pages.begin < wanted.end; });
    return {first, last};
}

bool address_map::covers(os::range wanted, int protection) const {
    for (const mapping& part : overlapping(wanted)) {
        if (part.pages.begin > wanted.begin || (part.protection & protection) != protection) {
            return false;
        }
        wanted.begin = part.pages.end;
    }
    return wanted.empty();
}

process_status process_status::read() {
    const std::string text = read_text(open_own("status"), [](std::string_view) { return false; });
    const auto value_of = [&text](std::string_view label) -> std::uint64_t {
        const std::size_t line = text.find(label);
        if (line == std::string::npos) {
            return 0;
        }
        std::string_view digits =
            std::string_view{text}.substr(text.find_first_of("0123456789", line));
        return take_number(digits, 10);
    };
    const std::uint64_t threads = value_of("\nThreads:");
    return {threads == 1, threads, value_of("\nVmLck:") != 0, value_of("\nVmPin:") != 0};
}

std::vector<int> open_descriptors() {
    std::vector<int> found;
    for (const auto& entry : std::filesystem::directory_iterator{std::string{own_folder} + "fd"}) {
        found.push_back(std::stoi(entry.path().filename()));
    }
    return found;
}

} // namespace uhca::memory
