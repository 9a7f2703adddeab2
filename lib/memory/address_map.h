// What /proc says about this process's memory.
#pragma once

#include "os/pages.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace uhca::memory {

// The name of the file that holds a process's adopted pages and queues.
inline constexpr const char* arena_name = "uhca-memory";

struct mapping {
    os::range pages;
    int protection;
    bool shared;
    std::uint64_t offset;
    std::uint64_t device;
    std::uint64_t inode;
    std::string_view path;
    std::string_view flags; // two letters each; empty unless they were asked for

    [[nodiscard]] std::uint64_t offset_of(std::uint64_t address) const {
        return offset + (address - pages.begin);
    }
    [[nodiscard]] bool has_flag(std::string_view flag) const {
        return flags.find(flag) != std::string_view::npos;
    }
    // Pages given back under running threads are a private mapping of an arena, maybe a parent's.
    [[nodiscard]] bool was_given_back() const;
    // As far as the program knows.
    [[nodiscard]] bool is_private_anonymous() const {
        return !shared && (path.empty() || path == "[heap]" || was_given_back());
    }
};

class address_map {
public:
    // Flags cost a walk over all the page tables. Reading stops after `until`.
    explicit address_map(bool with_flags = false, std::uint64_t until = ~0ULL);
    // At least the mappings that overlap `wanted`. From Linux 6.11 on, the others cost nothing.
    explicit address_map(os::range wanted);
    address_map(const address_map&) = delete;
    address_map& operator=(const address_map&) = delete;
    ~address_map() = default;

    [[nodiscard]] std::span<const mapping> all() const { return _mappings; }
    [[nodiscard]] std::span<const mapping> overlapping(os::range wanted) const;
    // Whether all of `wanted` is mapped, with at least that protection.
    [[nodiscard]] bool covers(os::range wanted, int protection) const;

private:
    void parse();

    std::string _text;
    std::vector<mapping> _mappings;
};

struct process_status {
    bool single_threaded;
    std::size_t threads;
    bool has_locked_pages;
    bool has_pinned_pages;

    [[nodiscard]] static process_status read();
};

// The numbers of the open descriptors.
[[nodiscard]] std::vector<int> open_descriptors();

} // namespace uhca::memory
