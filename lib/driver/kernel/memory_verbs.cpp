#include "driver/kernel/verbs.h"
#include "hca/keys.h"
#include "hca/ring.h"
#include "hw/doorbell.h"

#include <poll.h>
#include <rdma/mthca-abi.h>

namespace uhca::driver {
namespace {

using memory::region_state;

constexpr std::uint32_t known_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                       IBV_ACCESS_MW_BIND;

std::uint8_t checked_rights(std::uint32_t flags) {
    require((flags & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP);
    require((flags & ~(known_rights | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_HUGETLB |
                       IBV_ACCESS_OPTIONAL_RANGE)) == 0);
    require((flags & IBV_ACCESS_ZERO_BASED) == 0, EOPNOTSUPP);
    require((flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0 ||
            (flags & IBV_ACCESS_LOCAL_WRITE) != 0);
    return static_cast<std::uint8_t>((flags & known_rights) |
                                     static_cast<std::uint32_t>(memory::right::local_read));
}

os::range checked_bytes(std::uint64_t start, std::uint64_t length, std::uint64_t iova) {
    require(length != 0 && start + length > start && iova + (length - 1) >= iova &&
            (start - iova) % os::page_size() == 0);
    return {start, start + length};
}

backing_ref checked_backing(member& process, os::range bytes, const memory::placement& where,
                            std::uint32_t rights) {
    if (where.mapped.empty()) {
        return nullptr;
    }
    const backing_ref& mapped = find_object(process.shares, where.start.backing);
    const memory::backing_extent& extent = mapped->extent;
    require(bytes.covers(where.mapped) && where.start.offset <= extent.size &&
            where.mapped.size() <= extent.size - where.start.offset &&
            (extent.writable || (rights & IBV_ACCESS_LOCAL_WRITE) == 0));
    return mapped;
}

// An unmapping that is still to be reported must not be taken for that of what is there now.
void catch_up_with_unmaps(member& process) {
    revoke_unmapped(process);
    if (process.watch && process.watch->is_behind()) {
        throw try_again{};
    }
}

void settle_in(member& process, region_object& region, const memory::placement& where,
               backing_ref mapped) {
    region.where = where;
    region.mapped = std::move(mapped);
    memory::region& entry = region.entry;
    entry.backing.set(where.start.backing);
    entry.mapped_offset.set(where.start.offset);
    entry.mapped_begin.set(where.mapped.begin);
    entry.mapped_end.set(where.mapped.end);
    entry.protection_lowered.set(where.protection_lowered);
    entry.in_shared_mapping.set(where.in_shared_mapping);
    for (const os::range pages : where.watch) {
        if (process.watch && !pages.empty()) {
            process.watch->add(pages);
        }
    }
    entry.change(hw::memory_key{region.handle}, region_state::live);
}

void translate(member& process, region_object& region, os::range bytes, std::uint64_t iova) {
    process.regions_by_address.erase(region.bytes, &region);
    region.bytes = bytes;
    process.regions_by_address.insert(bytes, &region);
    region.entry.address.set(bytes.begin);
    region.entry.length.set(bytes.size());
    region.entry.iova.set(iova);
}

void move_to(region_object& region, pd_object& pd) {
    if (region.pd != nullptr) {
        --region.pd->users;
    }
    region.pd = &pd;
    ++pd.users;
    region.entry.pd.set(pd.number);
}

region_object& add_entry(context& opened, bool is_window, pd_object& pd) {
    hca::host& hca = opened.host.hca;
    const std::uint32_t number = opened.host.mpt_numbers.take();
    const hw::memory_key key = hw::key_of(hca.chip, number);
    memory::region& entry = hca.region_at(key);
    entry.id.set(hca::region_id(hca.id, hw::mpt_table.index_of(number)));
    entry.owner.set(opened.process.id);
    entry.is_window.set(is_window);
    const auto handle = static_cast<std::uint32_t>(key);
    region_object& added = (is_window ? opened.windows : opened.regions)
                               .emplace(handle, region_object{entry, number, handle, nullptr})
                               .first->second;
    move_to(added, pd);
    return added;
}

// Keeps new requests away from the region, and lets those under way finish.
void quiesce(kernel& core, member& process, region_object& region, region_state meanwhile) {
    const region_state now = region.entry.state();
    if (now == region_state::live || (now == region_state::suspended && meanwhile != now)) {
        region.entry.change(meanwhile);
    }
    if (memory::worker::current().finds_pinned(region.entry.id.get()) ||
        !hca::empty_rings(core.engine, process.id, {.region = &region.entry})) {
        throw try_again{};
    }
}

void require_unused(const context& opened, const region_object& region) {
    const bool has_windows = std::ranges::any_of(opened.windows, [&region](const auto& window) {
        const memory::region& entry = window.second.entry;
        return entry.state() == region_state::live &&
               entry.window_target.get() == hw::memory_key{region.handle};
    });
    require(region.queues == 0 && !has_windows, EBUSY);
}

} // namespace

void alloc_pd(verbs_call& call) {
    host_driver& host = call.opened.host;
    // The provider makes one for itself, which the limit does not count.
    const bool is_counted = !call.opened.pds.empty();
    require(!is_counted || host.counted_pds < hw::limits_of(host.hca.chip).pds, ENOMEM);
    const std::uint32_t number = host.pd_numbers.take();
    call.opened.pds.emplace(number, pd_object{number, is_counted});
    host.counted_pds += is_counted ? 1 : 0;
    append(call.response, ib_uverbs_alloc_pd_resp{.pd_handle = number});
    append(call.response, mthca_alloc_pd_resp{.pdn = number});
}

void dealloc_pd(verbs_call& call) {
    pd_object& pd = find_object(call.opened.pds, call.in.take<ib_uverbs_dealloc_pd>().pd_handle);
    require(pd.users == 0, EBUSY);
    destroy_pd(call.opened, pd);
}

void destroy_pd(context& opened, pd_object& pd) {
    opened.host.counted_pds -= pd.is_counted ? 1 : 0;
    opened.host.pd_numbers.give_back(pd.number);
    opened.pds.erase(std::uint32_t{pd.number});
}

void reg_mr(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_reg_mr>();
    member& process = call.opened.process;
    const memory::placement& where = call.found_by_caller.where;
    const std::uint8_t rights = checked_rights(command.access_flags);
    const os::range bytes = checked_bytes(command.start, command.length, command.hca_va);
    pd_object& pd = find_object(call.opened.pds, command.pd_handle);
    backing_ref mapped = checked_backing(process, bytes, where, rights);
    catch_up_with_unmaps(process);

    region_object& region = add_entry(call.opened, false, pd);
    process.regions.emplace(name_of(call.hca().id, region.handle), &region);
    region.entry.rights.set(rights);
    translate(process, region, bytes, command.hca_va);
    settle_in(process, region, where, std::move(mapped));
    append(call.response, ib_uverbs_reg_mr_resp{region.handle, region.handle, region.handle});
}

void rereg_mr(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_rereg_mr>();
    member& process = call.opened.process;
    const memory::placement& where = call.found_by_caller.where;
    region_object& region = find_object(call.opened.regions, command.mr_handle);
    require(command.flags != 0 && (command.flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) == 0);
    const auto changes = [flags = command.flags](ibv_rereg_mr_flags what) {
        return (flags & what) != 0;
    };
    const bool moves = changes(IBV_REREG_MR_CHANGE_TRANSLATION);

    const std::uint8_t rights = changes(IBV_REREG_MR_CHANGE_ACCESS)
                                    ? checked_rights(command.access_flags)
                                    : region.entry.rights.get();
    const os::range bytes =
        moves ? checked_bytes(command.start, command.length, command.hca_va) : region.bytes;
    pd_object& pd = changes(IBV_REREG_MR_CHANGE_PD)
                        ? find_object(call.opened.pds, command.pd_handle)
                        : *region.pd;
    backing_ref mapped = checked_backing(process, bytes, where, rights);
    if (region.entry.state() != region_state::suspended) { // else this is a further attempt
        require_unused(call.opened, region);
    }
    catch_up_with_unmaps(process);
    require(moves || region.entry.state() != region_state::revoked, EFAULT);
    quiesce(call.core, process, region, region_state::suspended);

    move_to(region, pd);
    region.entry.rights.set(rights);
    translate(process, region, bytes, moves ? command.hca_va : region.entry.iova.get());
    settle_in(process, region, where, std::move(mapped));
    append(call.response, ib_uverbs_rereg_mr_resp{region.handle, region.handle});
}

void dereg_mr(verbs_call& call) {
    region_object& region =
        find_object(call.opened.regions, call.in.take<ib_uverbs_dereg_mr>().mr_handle);
    if (region.entry.state() != region_state::closing) { // else this is a further attempt
        require_unused(call.opened, region);
    }
    destroy_region(call.core, call.opened, region);
}

void alloc_mw(verbs_call& call) {
    const auto command = call.in.take<ib_uverbs_alloc_mw>();
    require(command.mw_type != IBV_MW_TYPE_2, EOPNOTSUPP);
    require(command.mw_type == IBV_MW_TYPE_1);
    region_object& window =
        add_entry(call.opened, true, find_object(call.opened.pds, command.pd_handle));
    window.entry.change(hw::memory_key{window.handle}, region_state::revoked);
    append(call.response, ib_uverbs_alloc_mw_resp{window.handle, window.handle});
}

void dealloc_mw(verbs_call& call) {
    destroy_region(
        call.core, call.opened,
        find_object(call.opened.windows, call.in.take<ib_uverbs_dealloc_mw>().mw_handle));
}

void destroy_region(kernel& core, context& opened, region_object& region) {
    member& process = opened.process;
    memory::region& entry = region.entry;
    const hca::held_claim no_bind = demand(entry.window_binding);
    quiesce(core, process, region, region_state::closing);

    entry.change(hw::memory_key{}, region_state::absent);
    process.regions.erase(name_of(opened.host.hca.id, region.handle));
    process.regions_by_address.erase(region.bytes, &region);
    --region.pd->users;
    opened.host.mpt_numbers.give_back(region.number);
    (entry.is_window.get() ? opened.windows : opened.regions).erase(std::uint32_t{region.handle});
}

void suspend_region(kernel& core, member& process, memory::region_name name) {
    region_object& region = *find_object(process.regions, name);
    if (region.entry.state() == region_state::live) {
        catch_up_with_unmaps(process); // a suspended region takes no notice of them
    }
    quiesce(core, process, region,
            region.entry.state() == region_state::closing ? region_state::closing
                                                          : region_state::suspended);
}

void place_region(member& process, memory::region_name name, const memory::placement& where) {
    region_object& region = *find_object(process.regions, name);
    if (region.entry.state() == region_state::suspended) {
        backing_ref mapped =
            checked_backing(process, region.bytes, where, region.entry.rights.get());
        catch_up_with_unmaps(process);
        settle_in(process, region, where, std::move(mapped));
    }
}

void revoke_region(member& process, memory::region_name name) {
    region_object& region = *find_object(process.regions, name);
    if (region.entry.state() == region_state::suspended) {
        region.mapped.reset();
    }
    region.entry.change(region_state::revoked);
}

void revoke_unmapped(member& process) {
    if (!process.watch || !os::is_ready(process.watch->file(), POLLIN)) {
        return;
    }
    // The unmapping thread runs on as soon as its event is read, and may reuse the addresses.
    process.slot.unmapping.set(true);
    os::full_fence();
    while (const std::optional<os::range> pages = process.watch->next_unmapped()) {
        for (region_object* region : process.regions_by_address.overlapping(*pages)) {
            // While a region is suspended, its owner's runtime is the one that changes its pages.
            if (region->entry.state() != region_state::suspended) {
                region->entry.change(region_state::revoked);
            }
        }
    }
    process.slot.unmapping.publish(false);
}

void stop_watching(member& process) {
    revoke_unmapped(process);
    process.on_unmap.reset();
    process.watch.reset();
}

queue_buffer find_queue_buffer(context& opened, std::uint32_t lkey, std::uint32_t pd,
                               std::uint64_t bytes) {
    region_object& region = find_object(opened.regions, lkey);
    require(region.pd->number == pd && region.entry.iova.get() == 0 &&
            region.bytes.size() >= bytes);
    require(region.mapped != nullptr && region.mapped->extent.writable &&
                region.where.mapped == region.bytes,
            EFAULT);
    return {&region, region.mapped, region.where.start};
}

memory::location find_record(verbs_call& call, std::size_t which, std::uint64_t page,
                             std::uint32_t index) {
    if (call.hca().chip == hw::chip::tavor) {
        return {};
    }
    require(index < record_area_bytes / sizeof(hw::doorbell_record) &&
            page % hw::record_page_bytes == 0);
    const std::uint32_t page_number = index / hw::records_per_page;
    if (!call.opened.record_pages.contains(page_number)) {
        const memory::location start = call.found_by_caller.record_pages.at(which);
        const os::range bytes{page, page + hw::record_page_bytes};
        call.opened.record_pages.emplace(
            page_number,
            record_page{page, start,
                        checked_backing(call.opened.process, bytes, {start, bytes}, 0)});
    }
    const record_page& known = call.opened.record_pages.at(page_number);
    require(known.address == page && known.mapped != nullptr);
    return {known.start.backing,
            known.start.offset + ((index % hw::records_per_page) * sizeof(hw::doorbell_record))};
}

} // namespace uhca::driver
