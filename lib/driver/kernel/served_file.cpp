#include "driver/kernel/served_file.h"

#include "cm/addresses.h"
#include "driver/kernel/management_files.h"
#include "driver/kernel/rdma_cm_commands.h"

namespace uhca::driver {
namespace {

std::unique_ptr<served_file> make_served_file(names::device_kind kind,
                                              const file_opening& opening) {
    switch (kind) {
    case names::device_kind::umad:
        return open_umad(opening);
    case names::device_kind::issm:
        return open_issm(opening);
    case names::device_kind::rdma_cm:
        return open_rdma_cm(opening);
    default:
        os::fail(ENODEV);
    }
}

} // namespace

reply file_table::serve(request_kind kind, reader in, std::vector<os::unique_fd>& files) {
    if (kind == request_kind::open_file) {
        const auto wanted = in.take<requests::open_file>();
        return reply::of({}, open(wanted, in.text(), files));
    }
    if (kind == request_kind::close_file) {
        return reply::of(close_if_unused(in.take<requests::close_file>().file));
    }
    served_file* file = find(in.take<requests::use_file>().file);
    if (file == nullptr) {
        os::fail(EBADF);
    }
    return file->serve(in, files);
}

served_file* file_table::find(file_id id) {
    const auto found = _open.find(id);
    return found == _open.end() ? nullptr : found->second.file.get();
}

os::unique_fd file_table::open(requests::open_file wanted, const std::string& host,
                               std::vector<os::unique_fd>& sockets) {
    host_driver* found = _core.find_host(host);
    if (found == nullptr) {
        os::fail(ENODEV);
    }
    os::pipe_ends ends = os::make_pipe();
    const file_id id{os::pipe_inode(ends.write.get())};
    entry opened{std::move(ends.write)};
    if (sockets.size() == 2) {
        opened.residence =
            _core.addresses->reside(found->hca.id, {std::move(sockets[0]), std::move(sockets[1])});
    }
    opened.until_closed = _core.loop.watch(opened.pipe.get(), [this, id] { _open.erase(id); });
    opened.file =
        make_served_file(wanted.device, {_core, *this, *found, wanted.port, opened.pipe.get()});
    _open.emplace(id, std::move(opened));
    return std::move(ends.read);
}

bool file_table::close_if_unused(file_id id) {
    if (const auto found = _open.find(id); found != _open.end()) {
        if (!os::is_ready(found->second.pipe.get(), 0)) {
            return false;
        }
        _open.erase(found);
    }
    return true;
}

} // namespace uhca::driver
