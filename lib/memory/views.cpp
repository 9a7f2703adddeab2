#include "memory/views.h"

namespace uhca::memory {

views::views(tables& shared, file_source& files) : _shared(shared), _files(files) {}

std::byte* views::map(backing_handle backing) noexcept try {
    const std::scoped_lock lock{_changing};
    view& entry = _views[slot_of(backing)];
    if (entry.backing.get() == backing) {
        return entry.base.get();
    }
    const auto [file, extent] = _files.open_backing(backing);
    drop_retired_locked();
    _mappings.reserve(_mappings.size() + 1);

    std::byte* base = nullptr;
    if (file) {
        base = os::map_shared(file.get(), extent.offset, extent.size,
                              PROT_READ | (extent.writable ? PROT_WRITE : 0));
        if (base == nullptr) {
            return nullptr;
        }
        const os::range pages{os::address_of(base), os::address_of(base) + extent.size};
        os::advise_pages(pages, MADV_DONTFORK);
        _mappings.push_back({backing, pages});
    }
    entry.base.set(base);
    entry.backing.publish(backing);
    return base;
} catch (const std::exception&) {
    return nullptr;
}

void views::lend(backing_handle backing, std::byte* base) {
    const std::scoped_lock lock{_changing};
    view& entry = _views[slot_of(backing)];
    entry.base.set(base);
    entry.backing.publish(backing);
}

int views::memory_file(process_id process) try {
    memory_file_slot& slot = _memory_slots[static_cast<std::size_t>(process)];
    const std::uint32_t generation = _shared.process(process).generation.get();
    if (slot.generation.observe() == generation) {
        return slot.fd.get();
    }
    const std::scoped_lock lock{_changing};
    if (slot.generation.get() != generation) {
        drop_retired_locked();
        _memory_files.push_back({process, generation, _files.open_memory(process)});
        slot.fd.set(_memory_files.back().file.get());
        slot.generation.publish(generation);
    }
    return slot.fd.get();
} catch (const std::exception&) {
    return -1;
}

void views::drop_retired() {
    const std::scoped_lock lock{_changing};
    drop_retired_locked();
}

void views::drop_retired_locked() {
    std::erase_if(_mappings, [this](const mapping& mapped) {
        if (_shared.backings[slot_of(mapped.backing)].get() == mapped.backing) {
            return false;
        }
        backing_handle stale = mapped.backing;
        _views[slot_of(stale)].backing.atomic().compare_exchange_strong(stale,
                                                                        backing_handle::none);
        os::unmap_pages(mapped.pages);
        return true;
    });
    std::erase_if(_memory_files, [this](const open_memory_file& opened) {
        return _shared.process(opened.process).generation.get() != opened.generation;
    });
}

} // namespace uhca::memory
