#include "driver/runtime/umad_file.h"

#include "ib/rmpp.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

namespace uhca::driver {
namespace {

using umad::operation;

template <typename Argument>
Argument& argument_at(void* address) {
    if (address == nullptr) {
        os::fail(EFAULT);
    }
    return *static_cast<Argument*>(address);
}

ib_user_mad_reg_req2 in_second_form(const ib_user_mad_reg_req& first) {
    ib_user_mad_reg_req2 second{.qpn = first.qpn,
                                .mgmt_class = first.mgmt_class,
                                .mgmt_class_version = first.mgmt_class_version,
                                .oui = ib::mad_field<0, 24>{}.of(first.oui),
                                .rmpp_version = first.rmpp_version};
    std::memcpy(second.method_mask, first.method_mask, sizeof(second.method_mask));
    return second;
}

} // namespace

template <typename Argument>
answer<requests::nothing> umad_file::ask_for(umad::operation operation, const Argument& argument,
                                             std::span<const int> fds) {
    std::vector<std::byte> request;
    append(request, operation);
    append(request, argument);
    return ask(request, fds);
}

umad_file::umad_file(file_line& line, int fd) : remote_file(line, fd) {
    std::array<int, 2> ends{};
    os::checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    _channel = os::unique_fd{ends[0]};
    const os::unique_fd far_end{ends[1]};
    _pipe = ask_for(operation::attach, requests::nothing{}, std::span{ends}.last(1)).file;
}

write_result umad_file::write(std::span<const std::byte> bytes, bool /*has_token*/) {
    ib_user_mad_hdr header{};
    const std::size_t size = header_size();
    if (bytes.size() < size + ib::rmpp_header::end) {
        os::fail(EINVAL);
    }
    std::memcpy(&header, bytes.data(), size);
    const std::span<const std::byte> message = bytes.subspan(size);

    umad::parcel parcel;
    if (is_surely_acceptable(header, umad::as_mad_bytes(message))) {
        parcel.pack(header, message);
        if (const int error = os::send_message(_channel.get(), parcel.bytes); error != 0) {
            os::fail(error);
        }
    } else {
        append(parcel.bytes, operation::send);
        parcel.pack(header, message);
        ask(parcel.bytes, parcel.files());
    }
    return write_result::done;
}

bool umad_file::is_surely_acceptable(const ib_user_mad_hdr& header,
                                     ib::const_mad_bytes message) const {
    return header.id < umad::max_agents && (_agents >> header.id & 1U) != 0 &&
           message.size() <= ib::mad_size && header.grh_present == 0 &&
           header.pkey_index < hw::pkey_table_length;
}

std::size_t umad_file::read(std::span<std::byte> buffer, std::size_t tokens) {
    return_tokens(tokens - 1);
    std::unique_ptr<os::message> message = take_message();
    try {
        return copy_out(*message, buffer);
    } catch (const std::system_error&) {
        const std::scoped_lock lock{_refusing};
        _refused.push_back(std::move(message));
        _has_refused = true;
        return_tokens(1);
        throw;
    }
}

std::unique_ptr<os::message> umad_file::take_message() {
    if (_has_refused) {
        const std::scoped_lock lock{_refusing};
        if (!_refused.empty()) {
            std::unique_ptr<os::message> next = std::move(_refused.back());
            _refused.pop_back();
            _has_refused = !_refused.empty();
            return next;
        }
    }
    auto next = std::make_unique<os::message>();
    const int error = os::receive_message(_channel.get(), *next, MSG_DONTWAIT);
    if (error != 0 || next->lost_fds) {
        os::fail(error != 0 ? error : EMFILE);
    }
    if (!next->fds.empty()) {
        append_bytes(next->bytes, bytes_of(os::read_sheet(next->fds.front().get())));
        next->fds.clear();
    }
    return next;
}

// A buffer with room for the first segment gets that and the whole length, before it is refused.
std::size_t umad_file::copy_out(const os::message& message, std::span<std::byte> buffer) const {
    reader in{message.bytes};
    auto header = in.take<ib_user_mad_hdr>();
    const std::size_t size = header_size();
    const std::size_t total = size + in.rest().size();
    if (buffer.size() < std::min(total, size + ib::mad_size)) {
        os::fail(EINVAL);
    }
    if (header.status == 0) { // or else it is the program's own
        header.length = static_cast<std::uint32_t>(total);
    }
    const bool fits = total <= buffer.size();
    std::memcpy(buffer.data(), &header, size);
    std::ranges::copy(fits ? in.rest() : in.rest().first(ib::mad_size),
                      buffer.subspan(size).begin());
    if (!fits) {
        os::fail(ENOSPC);
    }
    return total;
}

void umad_file::return_tokens(std::size_t count) {
    if (count > 0) {
        const std::vector tokens(count, names::device_token);
        os::checked(syscall(SYS_write, long{_pipe.get()}, tokens.data(), count), "write");
    }
}

std::uint32_t umad_file::register_agent(umad::operation form, const ib_user_mad_reg_req2& wanted) {
    const auto result = reader{ask_for(form, wanted).tail}.take<umad::registered>();
    _has_pkey_index = result.has_pkey_index;
    _agents |= 1U << result.agent;
    return result.agent;
}

bool umad_file::control(unsigned long request, void* argument) {
    switch (static_cast<unsigned>(request)) {
    case IB_USER_MAD_ENABLE_PKEY:
        ask_for(operation::enable_pkey, requests::nothing{});
        _has_pkey_index = true;
        return true;
    case IB_USER_MAD_REGISTER_AGENT: {
        auto& wanted = argument_at<ib_user_mad_reg_req>(argument);
        wanted.id = register_agent(operation::register_one, in_second_form(wanted));
        return true;
    }
    case IB_USER_MAD_REGISTER_AGENT2: {
        auto& wanted = argument_at<ib_user_mad_reg_req2>(argument);
        if ((wanted.flags & ~IB_USER_MAD_REG_FLAGS_CAP) != 0) {
            wanted.flags = IB_USER_MAD_REG_FLAGS_CAP;
            os::fail(EINVAL);
        }
        wanted.id = register_agent(operation::register_two, wanted);
        return true;
    }
    case IB_USER_MAD_UNREGISTER_AGENT: {
        const std::uint32_t agent = argument_at<std::uint32_t>(argument);
        ask_for(operation::unregister, agent);
        _agents &= ~(1U << agent);
        return true;
    }
    default:
        return false;
    }
}

} // namespace uhca::driver
