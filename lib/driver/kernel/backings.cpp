#include "driver/kernel/backings.h"

#include <sys/resource.h>

namespace uhca::driver {
namespace {

std::size_t descriptors_to_spare() {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur / 2;
}

// A process that closes any descriptor of a file loses its POSIX locks on it.
bool is_locked(int file) {
    flock probe{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(file, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

} // namespace

backing_table::backing_table(hca::device& engine)
    : _engine(engine), _handles({memory::max_backings, 0}, 32, 0),
      _most_files(descriptors_to_spare()) {}

memory::backing_handle backing_table::add(member& owner, const os::unique_fd& path_only,
                                          memory::backing_extent extent) {
    if (extent.size == 0 || extent.offset + extent.size < extent.size) {
        os::fail(EINVAL);
    }
    std::shared_ptr<os::unique_fd> file = owner.arena;
    if (path_only) {
        if (_files >= _most_files) {
            os::fail(EMFILE);
        }
        file = std::make_shared<os::unique_fd>(os::open_file(
            os::path_of(path_only.get()), O_NONBLOCK | (extent.writable ? O_RDWR : O_RDONLY)));
        if (!*file) {
            os::fail(errno);
        }
    }

    const memory::backing_handle handle{_handles.take()};
    os::cell<memory::backing_handle>& slot = _engine.state.memory.backings[memory::slot_of(handle)];
    const auto retire = [this, &slot](backing* retired) {
        const std::unique_ptr<backing> last{retired};
        slot.publish(memory::backing_handle::none);
        _live.erase(last->handle);
        _handles.give_back(static_cast<std::uint32_t>(last->handle));
        _files -= last->is_programs_file ? 1 : 0;
        tell_of_retirement(last->viewers);
    };
    const backing_ref added{
        new backing{handle, std::move(file), extent, static_cast<bool>(path_only), {}}, retire};
    _files += added->is_programs_file ? 1 : 0;
    _live.emplace(handle, added.get());
    owner.shares.emplace(handle, added);
    slot.publish(handle);
    return handle;
}

memory::opened_backing backing_table::open(memory::backing_handle handle,
                                           memory::process_id viewer) {
    backing& wanted = *find_object(_live, handle);
    if (wanted.is_programs_file && viewer != memory::process_id::daemon &&
        is_locked(wanted.file->get())) {
        return {{}, wanted.extent};
    }
    wanted.viewers.insert(viewer);
    return {os::duplicate(wanted.file->get()), wanted.extent};
}

void backing_table::tell_of_retirement(const std::set<memory::process_id>& viewers) {
    for (const memory::process_id viewer : viewers) {
        if (viewer == memory::process_id::daemon) {
            _engine.reach.mapped().drop_retired();
        } else {
            _engine.state.memory.process(viewer).chores.fetch_or(
                std::uint64_t{1} << memory::process_slot::stale_views);
        }
    }
}

} // namespace uhca::driver
