#include "driver/runtime/verbs_file.h"

#include "driver/trapped_uar.h"
#include "hca/doorbells.h"
#include "os/names.h"

#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/mthca-abi.h>

namespace uhca::driver {
namespace {

using hw::model_context;

// A context that a child has inherited does nothing: it is still the parent's.

void ring(model_context* model, hw::uar_register target, hw::doorbell bell) noexcept {
    if (!model->membership.is_abandoned()) {
        hca::ring(model->engine, model->host, target, bell);
    }
}

void retry(model_context* model) noexcept {
    if (!model->membership.is_abandoned()) {
        hca::do_chores(model->engine);
        model->membership.weigh_kernel_copies();
    }
}

const void* place(model_context* model, std::uint32_t cqn, std::uint32_t position) noexcept {
    return model->membership.is_abandoned()
               ? nullptr
               : hca::place_deferred(model->engine, model->host, cqn, position);
}

void receives_posted(model_context* model, std::uint32_t qpn) noexcept {
    if (!model->membership.is_abandoned()) {
        hca::receives_posted(model->engine, model->host, qpn);
    }
}

void* allocate(model_context* model, std::size_t bytes) noexcept {
    if (model->membership.is_abandoned()) {
        errno = EACCES;
        return nullptr;
    }
    try {
        return model->membership.queues().allocate(bytes);
    } catch (const std::exception&) {
        errno = ENOMEM;
        return nullptr;
    }
}

void release(model_context* model, void* block, std::size_t bytes) noexcept {
    if (!model->membership.is_abandoned()) {
        try {
            model->membership.queues().release(static_cast<std::byte*>(block), bytes);
        } catch (const std::bad_alloc&) {
            return; // only its addresses are lost
        }
    }
}

hca::host& host_of(session& membership, hca::host_id id) {
    hca::host* host = membership.engine().fabric.find(id);
    if (host == nullptr) {
        os::fail(ENOMEM, "cannot map the host's memory (see ulimit -v)");
    }
    return *host;
}

os::range bytes_at(std::uint64_t start, std::uint64_t length) {
    if (length == 0 || os::page_ceiling(start + length) <= start) {
        os::fail(EINVAL);
    }
    return {start, start + length};
}

} // namespace

verbs_file::verbs_file(session& membership, requests::opened_device opened)
    : _model{membership, membership.engine(), host_of(membership, opened.host)},
      _context(opened.context) {}

void verbs_file::refuse_if_inherited() const {
    if (_model.membership.is_abandoned()) {
        os::fail(EACCES);
    }
}

write_result verbs_file::write(std::span<const std::byte> command, bool /*has_token*/) {
    refuse_if_inherited();
    reader in{command};
    const auto header = in.take<ib_uverbs_cmd_hdr>();
    if ((header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) {
        write_extended(header, in);
        return write_result::done;
    }
    constexpr std::size_t word = 4;
    if (header.in_words * word != command.size()) {
        os::fail(EINVAL);
    }
    const std::uint64_t response_address =
        header.out_words != 0 ? reader{in}.take<std::uint64_t>() : 0;
    if (header.out_words != 0 && response_address == 0) {
        os::fail(EFAULT);
    }

    response result = run({{}, _context, header.command}, in.rest());
    if (result.file) {
        const std::int32_t fd = result.file.release();
        std::memcpy(result.tail.data(), &fd, sizeof(fd));
    }
    std::copy_n(result.tail.begin(), std::min(result.tail.size(), header.out_words * word),
                os::pointer_to(response_address));
    hca::drop_stale_views(_model.engine);
    return write_result::done;
}

verbs_file::response verbs_file::run(requests::command request, std::span<const std::byte> body) {
    reader in{body};
    switch (request.number) {
    case IB_USER_VERBS_CMD_REG_MR: {
        const auto command = in.take<ib_uverbs_reg_mr>();
        if ((command.access_flags & IB_UVERBS_ACCESS_ON_DEMAND) != 0) {
            os::fail(EOPNOTSUPP); // such a range need not be mapped, and must not fail for that
        }
        return register_memory(request, body,
                               {bytes_at(command.start, command.length), command.access_flags}, {});
    }
    case IB_USER_VERBS_CMD_REREG_MR: {
        const auto command = in.take<ib_uverbs_rereg_mr>();
        return register_memory(request, body, after_change(command), command.mr_handle);
    }
    case IB_USER_VERBS_CMD_DEREG_MR: {
        const std::uint32_t handle = in.take<ib_uverbs_dereg_mr>().mr_handle;
        response result = _model.membership.ask(request, body);
        _model.membership.regions().remove(name(handle));
        const std::scoped_lock lock{_changing};
        _registrations.erase(handle);
        return result;
    }
    case IB_USER_VERBS_CMD_CREATE_CQ: {
        request.channel_inode = os::pipe_inode(in.take<ib_uverbs_create_cq>().comp_channel);
        const auto layout = in.take<mthca_create_cq>();
        share_queue(request, layout.lkey, {layout.set_db_page, layout.arm_db_page});
        break;
    }
    case IB_USER_VERBS_CMD_RESIZE_CQ:
        static_cast<void>(in.take<ib_uverbs_resize_cq>());
        share_queue(request, in.take<mthca_resize_cq>().lkey, {});
        break;
    case IB_USER_VERBS_CMD_CREATE_SRQ: {
        static_cast<void>(in.take<ib_uverbs_create_srq>());
        const auto layout = in.take<mthca_create_srq>();
        share_queue(request, layout.lkey, {layout.db_page});
        break;
    }
    case IB_USER_VERBS_CMD_CREATE_QP: {
        static_cast<void>(in.take<ib_uverbs_create_qp>());
        const auto layout = in.take<mthca_create_qp>();
        share_queue(request, layout.lkey, {layout.sq_db_page, layout.rq_db_page});
        break;
    }
    default:
        break;
    }
    return _model.membership.ask(request, body);
}

verbs_file::response verbs_file::register_memory(requests::command request,
                                                 std::span<const std::byte> body,
                                                 registration wanted,
                                                 std::optional<std::uint32_t> handle) {
    constexpr std::uint32_t writing = IB_UVERBS_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_REMOTE_WRITE |
                                      IB_UVERBS_ACCESS_REMOTE_ATOMIC;
    response result;
    _model.membership.regions().add(
        wanted.bytes, (wanted.access_flags & writing) != 0, [&](const memory::placement& where) {
            request.where = where;
            result = _model.membership.ask(request, body);
            const std::uint32_t key =
                handle ? *handle : reader{result.tail}.take<ib_uverbs_reg_mr_resp>().mr_handle;
            const std::scoped_lock lock{_changing};
            _registrations[key] = wanted;
            return name(key);
        });
    return result;
}

verbs_file::registration verbs_file::after_change(const ib_uverbs_rereg_mr& change) {
    constexpr std::uint32_t changes_translation = 1;
    constexpr std::uint32_t changes_access = 4;
    const std::scoped_lock lock{_changing};
    const auto found = _registrations.find(change.mr_handle);
    if (found == _registrations.end()) {
        os::fail(EINVAL);
    }
    return {(change.flags & changes_translation) != 0 ? bytes_at(change.start, change.length)
                                                      : found->second.bytes,
            (change.flags & changes_access) != 0 ? change.access_flags
                                                 : found->second.access_flags};
}

void verbs_file::share_queue(requests::command& request, std::uint32_t lkey,
                             std::initializer_list<std::uint64_t> record_pages) {
    memory::registry& regions = _model.membership.regions();
    regions.share_queue(name(lkey));
    if (_model.host.chip == hw::chip::tavor) {
        return;
    }
    std::ranges::transform(record_pages, request.record_pages.begin(),
                           [&regions](std::uint64_t page) {
                               if (page % hw::record_page_bytes != 0) {
                                   os::fail(EINVAL);
                               }
                               return regions.share_record_page(page);
                           });
}

bool verbs_file::control(unsigned long request, void* argument) {
    if (request != hw::model_link_ioctl) {
        return false;
    }
    refuse_if_inherited();
    link(*static_cast<hw::model_link*>(argument));
    return true;
}

void verbs_file::link(hw::model_link& provider) {
    _model.membership.ask(requests::link_provider{{}, _context});
    const char* doorbell = std::getenv(names::doorbell_variable); // NOLINT(concurrency-mt-unsafe)
    _rings_directly = doorbell == nullptr || std::string_view{doorbell} != "trap";
    static_assert(hw::device_gone == os::life_sign::ended);
    provider = {&_model,
                _rings_directly ? ring : nullptr,
                allocate,
                release,
                &_model.engine.chores,
                retry,
                place,
                &_model.engine.state.daemon_life.word(),
                receives_posted};
}

void* verbs_file::map(std::size_t length, off_t offset) {
    refuse_if_inherited();
    if (length != os::page_size() || offset != 0) {
        os::fail(EINVAL);
    }
    if (!_rings_directly) {
        return map_trapped_uar(&_model, ring);
    }
    // Never stored to; and a program that needs no trap is spared its signal handler.
    void* page = os::map_pages(0, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (page == nullptr) {
        os::fail(errno);
    }
    return page;
}

bool verbs_file::close() {
    if (_model.membership.is_abandoned()) {
        return false;
    }
    try {
        if (!_model.membership.ask(requests::close_device{{}, _context}).reply) {
            return false;
        }
    } catch (const std::system_error& failure) {
        // No daemon, so no context. But a vfork child that has closed its copy of the line shares
        // this object with its parent.
        if (failure.code().value() == EBADF) {
            return false;
        }
    }
    forget_trapped_uars(&_model);
    std::map<std::uint32_t, registration> left;
    {
        const std::scoped_lock lock{_changing};
        left.swap(_registrations);
    }
    for (const auto& [handle, registered] : left) {
        _model.membership.regions().remove(name(handle));
    }
    hca::drop_stale_views(_model.engine);
    return true;
}

} // namespace uhca::driver
