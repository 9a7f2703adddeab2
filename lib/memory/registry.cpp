#include "memory/registry.h"

#include "memory/adoption_rules.h"
#include "memory/standstill.h"
#include "os/at_scope_end.h"

namespace uhca::memory {
namespace {

using os::at_scope_end;

// A file's pages can be missing although they are mapped. A card finds that out when it pins them.
void fault_in_file_pages(const address_map& map, os::range bytes, bool writable) {
    for (const mapping& mapped : map.overlapping(bytes)) {
        const int advice = writable && mapped.shared ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
        if (mapped.inode != 0 && !mapped.was_given_back() &&
            !os::advise_pages(mapped.pages.within(bytes.touched_pages()), advice) &&
            errno != EINVAL) {
            os::fail(errno);
        }
    }
}

} // namespace

registry::registry(arena& own, registrar& daemon, views& mapped, way_set ways,
                   const program_habits& habits)
    : _arena(own), _daemon(daemon), _views(mapped), _ways(ways), _habits(habits),
      _shares(own, daemon) {}

void registry::add(os::range bytes, bool writable,
                   const std::function<region_name(const placement&)>& announce) {
    const std::scoped_lock lock{_busy};
    if (const mapped_part part = in_queue_heap(bytes); part.source != nullptr) {
        remove(announce({part.start(), part.bytes, reason::queue_memory}));
        return;
    }

    std::optional<address_map> map{std::in_place, bytes};
    if (!map->covers(bytes, writable ? read_write : PROT_READ)) {
        os::fail(EFAULT);
    }
    fault_in_file_pages(*map, bytes, writable);
    region_entry entry{bytes, {}, make_mappable(*map, bytes)};
    if (entry.why == reason::adopted || entry.why == reason::no_memory) {
        map.emplace(bytes);
    }
    const mapped_part part = _shares.longest_part(*map, bytes);

    region_name name{};
    try {
        if (part.bytes != bytes && !_ways.through_kernel()) {
            os::fail(EPERM, "cannot register memory that no other process can reach: " +
                                std::string{explain(entry.why)} +
                                ", and both process_vm_writev and /proc/self/mem are refused (the "
                                "process may be undumpable) or ruled out by UHCA_WAYS");
        }
        entry.part = part;
        name = announce(describe(entry, *map));
    } catch (...) {
        retire_if_unused(part.source);
        throw;
    }

    // The bytes that had this name may lie in the same share, which must not go back in between.
    const auto replaced = _regions.extract(name);
    if (replaced && replaced.mapped().part.source != nullptr) {
        replaced.mapped().part.source->users.erase(name);
    }
    _indexing.write([&] {
        if (replaced) {
            _by_address.erase(replaced.mapped().bytes, name);
        }
        _by_address.insert(bytes, name);
    });
    entry.part = {};
    use(name, _regions.emplace(name, entry).first->second, part);
    if (replaced) {
        retire_if_unused(replaced.mapped().part.source);
    }
}

void registry::remove(region_name name) {
    const std::scoped_lock lock{_busy};
    auto node = _regions.extract(name);
    if (!node) {
        return;
    }
    _indexing.write([&] { _by_address.erase(node.mapped().bytes, name); });
    share* source = node.mapped().part.source;
    use(name, node.mapped(), {});
    retire_if_unused(source);
}

void registry::share_queue(region_name name) {
    const std::scoped_lock lock{_busy};
    if (const auto found = _regions.find(name); found != _regions.end()) {
        found->second.why = reason::adopted;
        static_cast<void>(adopt_queue(found->second.bytes));
    }
}

location registry::share_record_page(std::uint64_t address) {
    const std::scoped_lock lock{_busy};
    constexpr std::uint64_t record_page_bytes = 4096;
    const os::range bytes{address, address + record_page_bytes};
    mapped_part part = in_queue_heap(bytes);
    if (part.source == nullptr) {
        part = adopt_queue(bytes);
        part.source->holds_records = true;
    }
    return part.start();
}

std::byte* registry::map_queue_memory(std::uint64_t bytes) {
    const std::scoped_lock lock{_busy};
    share* chunk = _shares.add_queue_heap(bytes);
    if (chunk == nullptr) {
        os::fail(ENOMEM);
    }
    _views.lend(chunk->backing, os::pointer_to(chunk->pages.begin));
    return os::pointer_to(chunk->pages.begin);
}

bool registry::concerns(os::range pages) {
    return _indexing.read([&] {
        return !_by_address.overlapping(pages).empty() ||
               !_adopted_pages.overlapping(pages).empty();
    });
}

registry::suspension registry::begin_change(os::range pages, change kind) {
    const std::scoped_lock lock{_busy};
    suspension held;
    hold_overlapping(pages, held);
    if (kind == change::lower_protection) {
        for (const region_name name : held) {
            _regions.at(name).protection_lowered = true;
        }
    }
    // What is about to be unmapped need not be copied back first.
    if (kind != change::unmap) {
        std::vector<share*> adoptions = _shares.made_over(pages);
        std::erase_if(adoptions, [](const share* s) { return s->kind != share_kind::adoption; });
        try {
            give_back(adoptions, kind == change::rework ? pages : os::range{}, held);
        } catch (...) {
            resume(held);
            throw;
        }
    }
    return held;
}

void registry::end_change(const suspension& held, os::range unmapped) {
    const std::scoped_lock lock{_busy};
    for (const region_name name : held) {
        if (const auto found = _regions.find(name); found != _regions.end()) {
            found->second.revoked |= found->second.bytes.overlaps(unmapped);
        }
    }
    resume(held);
    // By handle, since retiring one share can retire others.
    std::vector<backing_handle> unmapped_shares;
    for (share* source : _shares.made_over(unmapped)) {
        source->holds_records = false;
        unmapped_shares.push_back(source->backing);
    }
    for (const backing_handle backing : unmapped_shares) {
        retire_if_unused(_shares.find(backing));
    }
}

void registry::before_fork() {
    _busy.lock();
    std::vector<share*> adoptions;
    for (auto& [offset, source] : _shares.in_arena()) {
        if (source.kind == share_kind::adoption) {
            adoptions.push_back(&source);
        }
    }
    give_back(adoptions, {}, _held_for_fork, purpose::fork);
}

void registry::after_fork_in_parent() {
    const std::scoped_lock lock{std::adopt_lock, _busy};
    if (os::pipe_ends ends = std::exchange(_until_copied, {}); ends.read) {
        ends.write.reset();
        char nothing = 0;
        TEMP_FAILURE_RETRY(read(ends.read.get(), &nothing, 1));
        _child_must_copy.clear();
    }
    suspension held = std::exchange(_held_for_fork, {});
    const at_scope_end release{[&] { resume(held); }};
    // The longest first, so that regions inside it share its adoption.
    suspension order = held;
    std::erase_if(order, [this](region_name name) {
        const auto found = _regions.find(name);
        return found == _regions.end() || found->second.revoked ||
               found->second.why != reason::given_back;
    });
    std::ranges::sort(order, std::greater{},
                      [this](region_name name) { return _regions.at(name).bytes.size(); });
    for (const region_name name : order) {
        const os::range bytes = _regions.at(name).bytes;
        if (try_adoption(address_map{bytes}, bytes, held) == reason::threads) {
            break;
        }
    }
}

void registry::after_fork_in_child() {
    // Nothing takes it again, but ThreadSanitizer would order every later lock after it.
    const std::scoped_lock lock{std::adopt_lock, _busy};
    for (const mapping& mapped : _child_must_copy) {
        _arena.take_copy(mapped);
    }
    _until_copied = {};
    for (const auto& [offset, source] : _shares.in_arena()) {
        if (source.kind != share_kind::adoption) {
            _arena.detach(source.pages, offset);
        }
    }
}

bool registry::needs_flags(const process_status& status) const {
    return _habits.gives_lasting_advice || status.has_locked_pages;
}

mapped_part registry::in_queue_heap(os::range bytes) {
    for (share* source : _shares.made_over(bytes)) {
        if (source->kind == share_kind::queue_heap && source->pages.covers(bytes)) {
            return {source, bytes, bytes.begin - source->pages.begin};
        }
    }
    return {};
}

reason registry::make_mappable(const address_map& map, os::range bytes) {
    const auto touched = map.overlapping(bytes);
    if (touched.empty()) {
        return reason::no_whole_page;
    }
    const mapping& largest = *std::ranges::max_element(
        touched, {}, [bytes](const mapping& m) { return m.pages.within(bytes).size(); });
    if (!largest.shared || _arena.holds(largest)) {
        suspension held;
        const at_scope_end release{[&] { resume(held); }};
        return try_adoption(map, bytes, held);
    }
    if (!_ways.has(way::map)) {
        return reason::turned_off;
    }
    if (_shares.behind(largest) != nullptr) {
        return reason::shared_file;
    }
    if (_shares.is_full()) {
        return reason::too_many;
    }
    return _shares.add_file(largest) != nullptr ? reason::shared_file : reason::file_unavailable;
}

std::optional<reason> registry::lasting_obstacle() const {
    if (!_ways.has(way::adopt)) {
        return reason::turned_off;
    }
    if (!_ways.through_kernel()) {
        return reason::no_kernel_way;
    }
    if (_habits.uses_userfaultfd) {
        return reason::own_userfaultfd;
    }
    if (!_arena.has_gaps()) {
        return reason::no_memory;
    }
    if (_shares.is_full()) {
        return reason::too_many;
    }
    return std::nullopt;
}

reason registry::try_adoption(const address_map& map, os::range bytes, suspension& held) {
    // Only one part of a region is mapped, so a second adoption must beat what it has.
    const std::uint64_t mapped_already = _shares.longest_part(map, bytes).bytes.size();
    if (const adoptable_run run = find_adoptable(map, bytes); run.pages.size() <= mapped_already) {
        return run.why;
    }
    if (const std::optional<reason> obstacle = lasting_obstacle()) {
        return *obstacle;
    }
    const process_status status = process_status::read();
    if (!status.single_threaded) {
        return reason::threads;
    }
    const address_map complete{needs_flags(status)};
    if (const std::optional<reason> obstacle = process_obstacle(complete, status)) {
        return *obstacle;
    }
    if (intercepts_memory_calls(complete)) {
        return reason::patched_libc;
    }
    const adoptable_run run = find_adoptable(complete, bytes);
    if (run.pages.size() <= mapped_already) {
        return run.why;
    }
    return adopt(share_kind::adoption, run.pages, complete, held) != nullptr ? reason::adopted
                                                                             : reason::no_memory;
}

share* registry::adopt(share_kind kind, os::range pages, const address_map& map, suspension& held,
                       standstill* others) {
    hold_overlapping(pages, held);
    share* adoption = _shares.add_to_arena(kind, pages);
    if (adoption == nullptr) {
        return nullptr;
    }
    _indexing.write([&] { _adopted_pages.insert(pages, adoption); });
    const bool moved = (others == nullptr || others->freeze()) &&
                       _arena.adopt(pages, adoption->extent.offset, map);
    if (others != nullptr) {
        others->release();
    }
    if (!moved) {
        give_back({adoption}, pages, held);
        return nullptr;
    }
    return adoption;
}

mapped_part registry::adopt_queue(os::range bytes) {
    suspension held;
    const at_scope_end release{[&] { resume(held); }};
    mapped_part part = _shares.longest_part(address_map{bytes}, bytes);
    if (part.bytes != bytes) {
        const os::range pages = bytes.touched_pages();
        give_back(_shares.made_over(pages), pages, held);
        const address_map map{needs_flags(process_status::read()), pages.end};
        if (!map.covers(pages, read_write) ||
            !std::ranges::all_of(map.overlapping(pages), &mapping::is_private_anonymous)) {
            os::fail(EFAULT, "a queue must be in private anonymous memory or a reopenable file");
        }
        part = {adopt(share_kind::adopted_queue, pages, map, held), bytes,
                bytes.begin - pages.begin};
        if (part.source == nullptr) {
            os::fail(ENOMEM);
        }
    }
    if (part.source->kind != share_kind::file) {
        // A second mapping of it, made by the engine, would be taken for the program's own.
        part.source->kind = share_kind::adopted_queue;
        _views.lend(part.source->backing, os::pointer_to(part.source->pages.begin));
    }
    return part;
}

void registry::give_back(const std::vector<share*>& adoptions, os::range needed, suspension& held,
                         purpose why) {
    if (adoptions.empty()) {
        return;
    }
    const process_status status = process_status::read();
    const address_map map{needs_flags(status)};
    const bool io_holds_pages = io_may_hold_pages(map, status);
    std::map<const share*, std::vector<mapping>> mappings_of;
    for (const mapping& mapped : map.all()) {
        if (_arena.holds(mapped)) {
            mappings_of[_shares.behind(mapped)].push_back(mapped);
        }
    }
    const auto is_inherited = [](const mapping& mapped) { return !mapped.has_flag("dc"); };

    for (share* adoption : adoptions) {
        const std::vector<mapping>& mappings = mappings_of[adoption];
        if (why == purpose::fork && std::ranges::none_of(mappings, is_inherited)) {
            continue;
        }
        // Two processes cannot share a stack even for a moment.
        if (!io_holds_pages || mappings.empty() ||
            (why == purpose::fork && is_in_use_by_this_thread(adoption->pages))) {
            give_back_whole(*adoption, mappings, map, status.single_threaded, held);
            continue;
        }
        for (const mapping& mapped : mappings) {
            give_back_part(mapped, needed, status.single_threaded, held);
            if (why == purpose::fork && is_inherited(mapped)) {
                hold_overlapping(mapped.pages, held);
                if (!_until_copied.read) {
                    _until_copied = os::make_pipe();
                }
                _child_must_copy.push_back({mapped.pages, mapped.protection, true, mapped.offset});
            }
        }
    }
}

void registry::give_back_whole(share& adoption, std::span<const mapping> mappings,
                               const address_map& map, bool single_threaded, suspension& held) {
    for (const mapping& mapped : mappings) {
        hold_overlapping(mapped.pages, held);
    }
    for (const region_name name : std::set{adoption.users}) {
        hold(name, held);
        region_entry& user = _regions.at(name);
        // Unmapped past the wrappers: its addresses may be something else by now.
        const mapped_part present = _shares.longest_part(map, user.part.bytes);
        user.revoked |= present.source != &adoption || present.bytes != user.part.bytes;
        user.why = reason::given_back;
        use(name, user, {});
    }
    bool whole = true;
    for (const mapping& mapped : mappings) {
        whole &= _arena.give_back(mapped, single_threaded);
    }
    if (whole) {
        _indexing.write([&] { _adopted_pages.erase(adoption.pages, &adoption); });
        _shares.remove(adoption);
    }
}

void registry::give_back_part(const mapping& mapped, os::range needed, bool single_threaded,
                              suspension& held) {
    mapping part = mapped;
    part.pages = mapped.pages.within(needed);
    if (part.pages.empty()) {
        return;
    }
    part.offset = mapped.offset_of(part.pages.begin);
    for (const region_name name : _by_address.overlapping(part.pages)) {
        hold(name, held);
        _regions.at(name).why = reason::given_back;
    }
    static_cast<void>(_arena.give_back(part, single_threaded));
}

void registry::retire_if_unused(share* source) {
    if (source == nullptr || !source->users.empty() || source->holds_records ||
        source->kind == share_kind::queue_heap) {
        return;
    }
    if (source->kind == share_kind::file) {
        _shares.remove(*source);
        return;
    }
    source->kind = share_kind::adoption;
    suspension held;
    const at_scope_end release{[&] { resume(held); }};
    give_back({source}, {}, held);
}

void registry::hold(region_name name, suspension& held) {
    held.push_back(name);
    if (_regions.at(name).holds++ == 0) {
        _daemon.suspend(name);
    }
}

void registry::hold_overlapping(os::range pages, suspension& held) {
    for (const region_name name : _by_address.overlapping(pages)) {
        hold(name, held);
    }
}

void registry::resume(const suspension& held) noexcept {
    std::optional<address_map> map;
    std::set<backing_handle> left;
    for (const region_name name : held) {
        const auto found = _regions.find(name);
        if (found == _regions.end() || found->second.holds == 0) {
            continue;
        }
        region_entry& entry = found->second;
        if (--entry.holds != 0) {
            continue;
        }
        left.insert(entry.part.start().backing);
        try {
            if (!map) {
                map.emplace();
            }
            entry.revoked |= !map->covers(entry.bytes, PROT_NONE);
            mapped_part part =
                entry.revoked ? mapped_part{} : _shares.longest_part(*map, entry.bytes);
            // Its owner would reach it through a second mapping; see adopt_queue.
            if (entry.protection_lowered && part.source != nullptr &&
                part.source->kind == share_kind::adoption) {
                part = {};
            }
            use(name, entry, part);
            if (!entry.revoked) {
                _daemon.place(name, describe(entry, *map));
                continue;
            }
        } catch (const std::exception&) {
            // Without /proc, or a descriptor to read it with, the place it had is the best known.
            if (!entry.revoked) {
                _daemon.place(name, {entry.part.start(), entry.part.bytes, entry.why,
                                     entry.protection_lowered, true});
                continue;
            }
        }
        _daemon.revoke(name);
    }
    for (const backing_handle backing : left) {
        try {
            retire_if_unused(_shares.find(backing));
        } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): it just stays adopted
        }
    }
}

void registry::use(region_name name, region_entry& entry, mapped_part part) {
    if (entry.part.source != nullptr) {
        entry.part.source->users.erase(name);
    }
    entry.part = part;
    if (part.source != nullptr) {
        part.source->users.insert(name);
    }
}

placement registry::describe(const region_entry& entry, const address_map& map) {
    placement where{entry.part.start(), entry.part.bytes, entry.why, entry.protection_lowered};
    if (entry.part.source != nullptr) {
        where.why =
            entry.part.source->kind == share_kind::file ? reason::shared_file : reason::adopted;
    }
    std::size_t watched = 0;
    for (const mapping& mapped : map.overlapping(entry.bytes)) {
        where.in_shared_mapping =
            where.in_shared_mapping || (mapped.shared && !_arena.holds(mapped));
        if (mapped.path != "[stack]") {
            // The first mappings, and the last.
            where.watch[std::min(watched++, where.watch.size() - 1)] = mapped.pages;
        }
    }
    return where;
}

} // namespace uhca::memory
