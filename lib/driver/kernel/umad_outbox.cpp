#include "driver/kernel/umad_outbox.h"

#include "driver/kernel/kernel.h"
#include "os/device_nodes.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

namespace uhca::driver {
namespace {

constexpr std::size_t unasked_limit = std::size_t{4} << 20;
constexpr std::size_t asked_limit = std::size_t{64} << 20;

} // namespace

void umad_outbox::add(const ib_user_mad_hdr& header, ib::const_mad_bytes message,
                      bool was_asked_for) {
    if (_backlog.empty() && send(header, message) != EAGAIN) {
        announce();
        return;
    }
    if (_backlog_bytes >= (was_asked_for ? asked_limit : unasked_limit)) {
        return;
    }
    if (_backlog.empty()) {
        _retry = _loop.after(first_patience, [this] { send_backlog(first_patience); });
    }
    _backlog.push_back({header, {message.begin(), message.end()}});
    _backlog_bytes += sizeof(letter) + message.size();
}

void umad_outbox::release() {
    _is_held = false;
    announce();
}

// The channel counts a sheet as nothing, whatever its size.
bool umad_outbox::has_room_for_sheet() {
    if (int unread = 0; ioctl(_channel, SIOCOUTQ, &unread) == 0 && unread == 0) {
        _sheet_bytes = 0;
    }
    return _sheet_bytes < unasked_limit && os::is_ready(_channel, POLLOUT);
}

// Any failure but EAGAIN loses the message, as a receive queue without buffers does.
int umad_outbox::send(const ib_user_mad_hdr& header, ib::const_mad_bytes message) {
    if (message.size() > umad::parcel::longest_inline && !has_room_for_sheet()) {
        return EAGAIN;
    }
    umad::parcel parcel;
    try {
        parcel.pack(header, std::as_bytes(message));
    } catch (const std::system_error& refusal) {
        return refusal.code().value();
    }
    const int error = os::send_message(_channel, parcel.bytes, parcel.files());
    if (error == 0) {
        _tokens.push_back(names::device_token);
        _sheet_bytes += parcel.sheet ? message.size() : 0;
    }
    return error;
}

void umad_outbox::send_backlog(std::chrono::microseconds patience) {
    patience = next_patience(patience);
    while (!_backlog.empty() && send(_backlog.front().header, _backlog.front().message) != EAGAIN) {
        _backlog_bytes -= sizeof(letter) + _backlog.front().message.size();
        _backlog.pop_front();
        patience = first_patience;
    }
    announce();
    if (!_backlog.empty()) {
        _retry = _loop.after(patience, [this, patience] { send_backlog(patience); });
    }
}

// The pipe has room for many more tokens than the channel has for messages.
void umad_outbox::announce() {
    if (!_is_held && !_tokens.empty()) {
        std::ignore = write(_pipe, _tokens.data(), _tokens.size());
        _tokens.clear();
    }
}

} // namespace uhca::driver
