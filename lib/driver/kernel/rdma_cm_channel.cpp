#include "driver/kernel/rdma_cm_channel.h"

#include "driver/kernel/cm_hosts.h"
#include "os/device_nodes.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace uhca::driver {
namespace {

auto& entry_in(auto& table, std::uint32_t handle) {
    const auto found = table.find(handle);
    if (found == table.end()) {
        os::fail(ENOENT);
    }
    return found->second;
}

} // namespace

rdma_cm_id::rdma_cm_id(rdma_cm_channel& on, std::uint32_t number,
                       std::unique_ptr<cm::identifier> behind)
    : channel(&on), handle(number), endpoint(std::move(behind)) {
    endpoint->serve(*this);
}

void rdma_cm_id::report(const cm::event& happened) {
    if (account.uid != 0) {
        channel->post({happened, this});
    }
}

void rdma_cm_id::admit(std::unique_ptr<cm::identifier> newcomer, const cm::event& request) {
    channel->post({request, this, nullptr, std::move(newcomer)});
    ++requests_waiting;
}

std::uint32_t rdma_cm_channel::unused_handle() {
    while (true) {
        // librdmacm takes handles for ints.
        const std::uint32_t handle = _hosts.next_handle() & std::numeric_limits<int>::max();
        if (!_ids.contains(handle) && !_group_members.contains(handle)) {
            return handle;
        }
    }
}

rdma_cm_id& rdma_cm_channel::add(std::unique_ptr<cm::identifier> endpoint) {
    const std::uint32_t handle = unused_handle();
    return _ids.try_emplace(handle, *this, handle, std::move(endpoint)).first->second;
}

rdma_cm_id& rdma_cm_channel::find(std::uint32_t handle) {
    return entry_in(_ids, handle);
}

std::uint32_t rdma_cm_channel::destroy(std::uint32_t handle) {
    rdma_cm_id& id = find(handle);
    const std::uint32_t reported = id.account.reported;
    const bool had_events = !id.events.empty();
    for (const auto waiting : id.events) {
        _events.erase(waiting);
    }
    for (const auto& [group_handle, group] : id.groups) {
        _group_members.erase(group_handle);
    }
    _ids.erase(handle);
    if (had_events) {
        update_token();
    }
    return reported;
}

std::uint32_t rdma_cm_channel::take_over(rdma_cm_channel& from, std::uint32_t handle) {
    rdma_cm_id& id = from.find(handle);
    if (&from != this) {
        if (_ids.contains(handle)) { // only once the handles have wrapped round
            os::fail(EEXIST);
        }
        _ids.insert(from._ids.extract(handle));
        id.channel = this;
        for (const auto waiting : id.events) {
            _events.splice(_events.end(), from._events, waiting);
        }
        for (const auto& [group_handle, group] : id.groups) {
            _group_members.insert(from._group_members.extract(group_handle));
        }
        from.update_token();
        update_token();
    }
    return id.account.reported;
}

std::uint32_t rdma_cm_channel::join(rdma_cm_id& id, std::uint64_t uid,
                                    const cm::socket_address& address, bool only_sends) {
    const std::uint32_t handle = unused_handle();
    cm::station::ticket membership =
        id.endpoint->join(address, only_sends, [&id, handle](const cm::event& outcome) {
            id.channel->post({outcome, &id, &id.groups.at(handle)});
        });
    id.groups[handle] = {{uid}, std::move(membership)};
    _group_members[handle] = &id;
    return handle;
}

std::uint32_t rdma_cm_channel::leave(std::uint32_t group_handle) {
    rdma_cm_id& id = *entry_in(_group_members, group_handle);
    const rdma_cm_group& group = id.groups.at(group_handle);
    const std::uint32_t reported = group.account.reported;
    id.events.remove_if([&](auto waiting) {
        const bool is_about_it = waiting->group == &group;
        if (is_about_it) {
            _events.erase(waiting);
        }
        return is_about_it;
    });
    id.groups.erase(group_handle);
    _group_members.erase(group_handle);
    update_token();
    return reported;
}

void rdma_cm_channel::post(pending_event happened) {
    rdma_cm_id& source = *happened.source;
    source.events.push_back(_events.insert(_events.end(), std::move(happened)));
    update_token();
}

std::optional<cm::event> rdma_cm_channel::next_event() {
    if (_events.empty()) {
        return std::nullopt;
    }
    pending_event next = std::move(_events.front());
    rdma_cm_id& source = *next.source;
    _events.pop_front();
    source.events.pop_front();
    update_token();

    ++source.account.reported;
    next.content.uid = source.account.uid;
    next.content.id = source.handle;
    if (next.group != nullptr) {
        ++next.group->account.reported;
        next.content.uid = next.group->account.uid;
    }
    if (next.newcomer) {
        --source.requests_waiting;
        next.content.id = add(std::move(next.newcomer)).handle;
    }
    return next.content;
}

void rdma_cm_channel::update_token() {
    int tokens = 0;
    if (ioctl(_pipe, FIONREAD, &tokens) != 0 || (tokens == 0) == _events.empty()) {
        return;
    }
    unsigned char token = names::device_token;
    if (tokens == 0) {
        std::ignore = write(_pipe, &token, 1);
    } else if (const os::unique_fd own_end =
                   os::open_file(os::path_of(_pipe), O_RDONLY | O_NONBLOCK)) {
        // Held only briefly: the pipe must break when the program closes its end.
        std::ignore = read(own_end.get(), &token, 1);
    }
}

} // namespace uhca::driver
