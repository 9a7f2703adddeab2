#include "cm/service_lookup.h"

#include "cm/communication_manager.h"

namespace uhca::cm {
namespace {

// There is no MRA for a SIDR_REQ, so this is all the time that a server gets.
constexpr schedule lookup_times{ib::ack_timeout(response_time), 4 * cm_retries};

} // namespace

service_lookup::service_lookup(communication_manager& manager, const hop& to,
                               const lookup_request& wanted, handler on_answer)
    : _manager(manager), _id(wanted.request_id), _on_answer(std::move(on_answer)),
      _repeater(manager.hca) {
    _repeater.start({to}, encode(wanted, manager.new_transaction()), lookup_times,
                    [this] { finish(nullptr); });
}

void service_lookup::finish(const lookup_reply* answer) {
    _repeater.stop();
    if (const handler on_answer = std::exchange(_on_answer, {})) {
        on_answer(answer);
    }
}

void service_lookup::release() {
    _manager._lookups.erase(comm_id{_id});
}

service_inquiry::service_inquiry(communication_manager& manager, const lookup_request& asked,
                                 const envelope& origin)
    : _manager(manager), _origin(origin),
      _reply{.request_id = asked.request_id, .service = asked.service} {}

void service_inquiry::answer(lookup_status status, std::uint32_t qpn, std::uint32_t qkey,
                             ib::const_mad_bytes private_data) {
    if (_is_answered) {
        os::fail(EINVAL);
    }
    _reply.private_data.assign(private_data);
    _reply.status = status;
    _reply.qpn = qpn;
    _reply.qkey = qkey;
    _is_answered = true;
    repeat();
}

void service_inquiry::repeat() {
    if (_is_answered) {
        _manager.respond(_origin, _reply);
    }
}

void service_inquiry::release() {
    const auto forget = [this] {
        _manager._inquiries.erase(name{_origin.from.peer.lid, _reply.request_id});
    };
    if (_is_ignored) {
        forget();
        return;
    }
    if (!_is_answered) {
        answer(lookup_status::rejected);
    }
    // Should the answer be lost, the repeated request must not reach the listener as a new one.
    _remembered = _manager.hca.after(lookup_times.interval * cm_retries, forget);
}

} // namespace uhca::cm
