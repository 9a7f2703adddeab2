#include "driver/kernel/member_requests.h"

#include "driver/kernel/verbs.h"

namespace uhca::driver {

reply serve_member(kernel& core, member& process, request_kind kind, reader in,
                   const std::vector<os::unique_fd>& files) {
    require(!process.has_left, EIO);
    switch (kind) {
    case request_kind::share: {
        const os::unique_fd arena;
        return reply::of(core.backings.add(process, files.empty() ? arena : files.front(),
                                           in.take<requests::share>().extent));
    }
    case request_kind::unshare:
        process.shares.erase(in.take<requests::unshare>().backing);
        return reply::of();
    case request_kind::open_backing: {
        auto [file, extent] =
            core.backings.open(in.take<requests::open_backing>().backing, process.id);
        return reply::of(extent, std::move(file));
    }
    case request_kind::open_memory:
        return reply::of({},
                         core.open_memory(in.take<requests::open_memory>().process, process.id));
    case request_kind::suspend: {
        const auto request = in.take<requests::suspend>();
        try {
            suspend_region(core, process, request.region);
        } catch (const try_again&) {
            require(!request.is_impatient, EBUSY);
            throw;
        }
        return reply::of();
    }
    case request_kind::place: {
        const auto request = in.take<requests::place>();
        place_region(process, request.region, request.where);
        return reply::of();
    }
    case request_kind::revoke:
        revoke_region(process, in.take<requests::revoke>().region);
        return reply::of();
    case request_kind::stop_watching:
        stop_watching(process);
        return reply::of();
    case request_kind::open_device: {
        static_cast<void>(in.take<requests::open_device>());
        auto [opened, file] = core.open_device(process, in.text());
        return reply::of(requests::opened_device{opened.id, opened.host.hca.id}, std::move(file));
    }
    case request_kind::link_provider:
        find_object(process.contexts, in.take<requests::link_provider>().context).provider_linked =
            true;
        return reply::of();
    case request_kind::command: {
        const auto request = in.take<requests::command>();
        verbs_call call{core, find_object(process.contexts, request.context), request, in};
        execute(call);
        reply result = reply::of({}, std::move(call.response_file));
        append_bytes(result.bytes, call.response);
        return result;
    }
    case request_kind::close_device:
        return reply::of(core.close_if_unused(process, in.take<requests::close_device>().context));
    default:
        os::fail(EINVAL);
    }
}

} // namespace uhca::driver
