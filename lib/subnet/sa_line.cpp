#include "subnet/sa_line.h"

#include "ib/sa.h"
#include "subnet/event_log.h"
#include "subnet/node.h"

#include <fmt/core.h>

namespace uhca::subnet {
namespace {

// The SA is in the default partition, of which the port may be a limited member.
mad_address address_of_sa(const port& from) {
    const auto* const entry = std::ranges::find_if(
        from.pkeys, [](std::uint16_t pkey) { return ib::pkeys_match(pkey, ib::default_pkey); });
    return {.lid = from.sm_lid(),
            .pkey_index = static_cast<std::uint16_t>(
                entry != from.pkeys.end() ? entry - from.pkeys.begin() : 0),
            .service_level = from.sm_service_level()};
}

} // namespace

sa_line::sa_line(os::event_loop& loop, mad_layer& mads, event_log& log, port& from)
    : _loop(loop), _log(log), _port(from),
      _agent(mads, from,
             {.management_class = ib::mad_class::subnet_administration,
              .class_version = ib::sa::class_version}) {}

sa_line::ticket sa_line::ask(const ib::mad& request, std::chrono::milliseconds timeout,
                             handler on_end) {
    if (!_port.is_active()) {
        return _loop.after({}, [on_end = std::move(on_end)] { on_end(ENETDOWN, {}); });
    }
    constexpr std::uint32_t attempts = 4;
    const std::uint64_t transaction = _agent.request(
        address_of_sa(_port), request,
        {.timeout =
             std::max<std::chrono::milliseconds>(timeout / attempts, std::chrono::milliseconds{1}),
         .retries = attempts - 1},
        [on_end = std::move(on_end)](const received_mad* response) {
            if (response == nullptr) {
                on_end(ETIMEDOUT, {});
            } else {
                on_end(response->head.status() == ib::mad_status::success ? 0 : EINVAL,
                       response->head);
            }
        });
    return {&_agent, [transaction](mad_agent* agent) { agent->cancel(transaction); }};
}

void sa_line::report_failure(std::string_view subject, int error, const ib::mad& response) const {
    const auto manager = static_cast<unsigned>(_port.sm_lid());
    if (error == ENETDOWN) {
        report("sa", fmt::format("SA query for {} not sent: port {} is not active", subject,
                                 _port.number));
    } else if (error == ETIMEDOUT) {
        report("sa", fmt::format("SA query for {} timed out on port {}: no answer from LID {}",
                                 subject, _port.number, manager));
    } else {
        report("sa", fmt::format("SA query for {} refused on port {}: {}", subject, _port.number,
                                 explain_refusal(response.status())));
    }
}

void sa_line::report(std::string_view kind, std::string sentence) const {
    _log.record(kind, _port.owner.name, std::move(sentence));
}

std::string explain_refusal(ib::mad_status status) {
    namespace sa = ib::sa::status;
    constexpr std::array<std::pair<ib::mad_status, std::string_view>, 8> meanings{{
        {sa::no_resources, "the SA has no resources left"},
        {sa::invalid_request, "the SA finds the request invalid"},
        {sa::no_records, "the SA has no such record"},
        {sa::too_many_records, "more than one record matches"},
        {sa::invalid_gid, "the SA does not know the GID"},
        {sa::insufficient_components, "the request lacks components"},
        {sa::denied, "the SA denies it"},
        {ib::mad_status::unsupported_attribute, "no SA runs at the manager's LID"},
    }};
    const auto* const found =
        std::ranges::find(meanings, status, &decltype(meanings)::value_type::first);
    return found != meanings.end() ? std::string{found->second}
                                   : fmt::format("status {:#06x}", static_cast<unsigned>(status));
}

} // namespace uhca::subnet
