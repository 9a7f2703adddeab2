#include "memory/scars.h"

#include "memory/arena.h"

namespace uhca::memory {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

bool could_be_one_mapping(const address_map& map, os::range pages) {
    const auto parts = map.overlapping(pages);
    return parts.size() > 1 && map.covers(pages, PROT_NONE) &&
           std::ranges::all_of(parts, [&parts](const mapping& part) {
               return part.is_private_anonymous() && part.protection == parts[0].protection &&
                      part.has_flag("dc") == parts[0].has_flag("dc");
           });
}

std::uint64_t map_like(const mapping& model, std::uint64_t at, std::uint64_t bytes, int flags) {
    const std::uint64_t start =
        os::address_of(os::map_pages(at, bytes, model.protection, anonymous | flags));
    if (start != 0) {
        copy_advice(model, {start, start + bytes});
    }
    return start;
}

// The pages are the program's, and sanitizers may have marked parts of them off limits.
__attribute__((no_sanitize("address", "thread"))) void copy_pages(std::uint64_t to,
                                                                  os::range from) {
    for (std::uint64_t at = 0; at < from.size(); at += sizeof(std::uint64_t)) {
        const auto* source = reinterpret_cast<std::uint64_t*>(os::pointer_to(from.begin + at));
        auto* target = reinterpret_cast<std::uint64_t*>(os::pointer_to(to + at));
        *target = __atomic_load_n(source, __ATOMIC_RELAXED);
    }
}

} // namespace

std::uint64_t remap_in_pieces(const remap_request& request) {
    const os::range kept{request.from.begin,
                         request.from.begin + std::min(request.from.size(), request.new_size)};
    const address_map map{true, kept.end};
    if (!could_be_one_mapping(map, kept)) {
        os::fail(EFAULT);
    }
    const mapping& model = map.overlapping(kept).front();
    const bool is_fixed = (request.flags & MREMAP_FIXED) != 0;
    const bool leaves_source = (request.flags & MREMAP_DONTUNMAP) != 0;
    if (!is_fixed && !leaves_source &&
        map_like(model, kept.end, request.new_size - kept.size(), MAP_FIXED_NOREPLACE) != 0) {
        return kept.begin;
    }
    const std::uint64_t to = (request.flags & MREMAP_MAYMOVE) == 0
                                 ? 0
                                 : map_like(model, is_fixed ? request.to : 0, request.new_size,
                                            is_fixed ? MAP_FIXED : 0);
    if (to == 0) {
        os::fail(ENOMEM);
    }
    for (const mapping& part : map.overlapping(kept)) {
        const os::range pages = part.pages.within(kept);
        const std::uint64_t target = to + (pages.begin - kept.begin);
        if (!os::move_pages(pages, target)) {
            copy_pages(target, pages);
            os::unmap_pages(pages);
        }
    }
    if (leaves_source) {
        map_like(model, kept.begin, kept.size(), MAP_FIXED_NOREPLACE);
    } else if (kept.end < request.from.end) {
        os::unmap_pages({kept.end, request.from.end});
    }
    return to;
}

bool make_anonymous(os::range pages, bool keep_contents) {
    const address_map map{true, pages.end};
    bool any = false;
    for (const mapping& part : map.overlapping(pages)) {
        const os::range scar = part.pages.within(pages);
        if (!part.was_given_back() || (keep_contents && (part.protection & PROT_READ) == 0)) {
            continue;
        }
        const std::uint64_t fresh =
            os::address_of(os::map_pages(0, scar.size(), PROT_READ | PROT_WRITE, anonymous));
        if (fresh == 0) {
            return false;
        }
        const os::range replacement{fresh, fresh + scar.size()};
        if (keep_contents) {
            copy_pages(fresh, scar);
        }
        if (!os::protect_pages(replacement, part.protection) ||
            !os::move_pages(replacement, scar.begin)) {
            os::unmap_pages(replacement);
            return false;
        }
        copy_advice(part, scar);
        any = true;
    }
    return any;
}

} // namespace uhca::memory
