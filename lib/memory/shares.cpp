#include "memory/shares.h"

#include <filesystem>
#include <sys/stat.h>

namespace uhca::memory {
namespace {

// By path alone: closing any other kind of descriptor would drop the program's locks on the file.
os::unique_fd find_file(const mapping& mapped) {
    const auto open_if_same = [&mapped](const std::string& path) {
        os::unique_fd file = os::open_file(path, O_PATH);
        struct stat identity{};
        const bool same = file && fstat(file.get(), &identity) == 0 && S_ISREG(identity.st_mode) &&
                          identity.st_ino == mapped.inode;
        return same ? std::move(file) : os::unique_fd{};
    };
    if (os::unique_fd file = open_if_same(std::string{mapped.path})) {
        return file;
    }
    // A memfd or a deleted file has no name left, but the program may have kept it open.
    for (const int fd : open_descriptors()) {
        const std::string link = os::path_of(fd);
        std::error_code closed;
        if (std::filesystem::read_symlink(link, closed).native() == mapped.path) {
            if (os::unique_fd file = open_if_same(link)) {
                return file;
            }
        }
    }
    return {};
}

} // namespace

share* shares::add_to_arena(share_kind kind, os::range pages) {
    const std::optional<std::uint64_t> offset = _arena.reserve(pages.size());
    if (!offset) {
        return nullptr;
    }
    const backing_extent extent{*offset, pages.size(), true};
    const backing_handle backing = _daemon.share(-1, extent);
    if (backing == backing_handle::none) {
        return nullptr;
    }
    share& added = _in_arena.emplace(*offset, share{kind, backing, extent, pages}).first->second;
    _by_address.insert(pages, &added);
    return &added;
}

share* shares::add_queue_heap(std::uint64_t bytes) {
    share* chunk = add_to_arena(share_kind::queue_heap, {0, bytes});
    if (chunk == nullptr) {
        return nullptr;
    }
    std::byte* base =
        os::map_shared(_arena.file(), chunk->extent.offset, bytes, PROT_READ | PROT_WRITE);
    if (base == nullptr) {
        remove(*chunk);
        return nullptr;
    }
    _by_address.erase(chunk->pages, chunk);
    chunk->pages = {os::address_of(base), os::address_of(base) + bytes};
    _by_address.insert(chunk->pages, chunk);
    return chunk;
}

share* shares::add_file(const mapping& mapped) {
    const os::unique_fd file = find_file(mapped);
    const backing_extent extent{mapped.offset, mapped.pages.size(),
                                (mapped.protection & PROT_WRITE) != 0};
    const backing_handle backing = file ? _daemon.share(file.get(), extent) : backing_handle::none;
    if (backing == backing_handle::none) {
        return nullptr;
    }
    return &_in_files.emplace_back(
        share{share_kind::file, backing, extent, mapped.pages, mapped.device, mapped.inode});
}

void shares::remove(share& unused) {
    _daemon.unshare(unused.backing);
    if (unused.kind == share_kind::file) {
        _in_files.remove_if([&unused](const share& other) { return &other == &unused; });
    } else {
        _arena.discard(unused.extent.offset, unused.extent.size);
        _by_address.erase(unused.pages, &unused);
        _in_arena.erase(std::uint64_t{unused.extent.offset});
    }
}

share* shares::find(backing_handle backing) {
    const auto in_arena = std::ranges::find(_in_arena, backing,
                                            [](const auto& entry) { return entry.second.backing; });
    if (in_arena != _in_arena.end()) {
        return &in_arena->second;
    }
    const auto in_file = std::ranges::find(_in_files, backing, &share::backing);
    return in_file != _in_files.end() ? &*in_file : nullptr;
}

share* shares::behind(const mapping& mapped) {
    if (_arena.holds(mapped)) {
        const auto after = _in_arena.upper_bound(mapped.offset);
        return after == _in_arena.begin() ? nullptr : &std::prev(after)->second;
    }
    const auto found = std::ranges::find_if(_in_files, [&mapped](const share& file) {
        const os::range offsets{file.extent.offset, file.extent.offset + file.extent.size};
        return mapped.shared && file.inode == mapped.inode && file.device == mapped.device &&
               offsets.covers({mapped.offset, mapped.offset_of(mapped.pages.end)}) &&
               (file.extent.writable || (mapped.protection & PROT_WRITE) == 0);
    });
    return found == _in_files.end() ? nullptr : &*found;
}

mapped_part shares::longest_part(const address_map& map, os::range bytes) {
    mapped_part best{};
    mapped_part run{};
    for (const mapping& mapped : map.overlapping(bytes)) {
        share* source = behind(mapped);
        if (source == nullptr) {
            continue;
        }
        os::range part = mapped.pages.within(bytes);
        const std::uint64_t offset = mapped.offset_of(part.begin) - source->extent.offset;
        if (offset >= source->extent.size) {
            continue;
        }
        part.end = part.begin + std::min(part.size(), source->extent.size - offset);
        if (run.source == source && run.bytes.end == part.begin &&
            run.offset + run.bytes.size() == offset) {
            run.bytes.end = part.end;
        } else {
            run = {source, part, offset};
        }
        if (run.bytes.size() > best.bytes.size()) {
            best = run;
        }
    }
    return best;
}

} // namespace uhca::memory
