#include "subnet/manager/smp_batch.h"

namespace uhca::subnet::sm {
namespace {

constexpr std::size_t window = 64;
constexpr mad_patience agent_patience{.timeout = std::chrono::milliseconds{200}, .retries = 4};

} // namespace

ib::mad smp_target::as_mad(ib::mad_method method, const ib::smp_data& data) const {
    ib::mad made = ib::make_directed_smp(method, attribute, modifier, path);
    std::ranges::copy(data, made.payload().begin());
    return made;
}

std::optional<ib::smp_data> attribute_in(const received_mad* response) {
    if (response == nullptr || !response->head.is_directed() ||
        response->head.status() != ib::mad_status::success) {
        return std::nullopt;
    }
    ib::smp_data data{};
    std::ranges::copy(response->head.payload(), data.begin());
    return data;
}

smp_batch::smp_batch(mad_layer& mads, port& seat) : _mads(mads), _seat(seat) {
    abandon();
}

void smp_batch::get(smp_target target, handler on_success) {
    exchange(target.as_mad(ib::mad_method::get), std::move(on_success));
}

void smp_batch::set(smp_target target, const ib::smp_data& data, handler on_success) {
    exchange(target.as_mad(ib::mad_method::set, data), std::move(on_success));
}

void smp_batch::exchange(const ib::mad& request, handler on_success) {
    ask(request, agent_patience,
        [this, on_success = std::move(on_success)](const received_mad* response) {
            if (const std::optional<ib::smp_data> attribute = attribute_in(response)) {
                on_success(*attribute);
            } else {
                _has_failed = true;
            }
        });
}

void smp_batch::ask(const ib::mad& request, mad_patience patience,
                    mad_agent::response_handler on_end) {
    ++_under_way;
    _agent->request({}, request, patience,
                    [this, on_end = std::move(on_end)](const received_mad* response) {
                        --_under_way;
                        ++_activity;
                        on_end(response);
                        proceed();
                    });
}

void smp_batch::later(action job) {
    _jobs.push_back(std::move(job));
}

void smp_batch::then(action next) {
    _next = std::move(next);
    proceed();
}

void smp_batch::abandon() {
    _agent = std::make_unique<mad_agent>(
        _mads, _seat, mad_registration{.management_class = ib::mad_class::subnet_directed_route});
    _jobs.clear();
    _next = {};
    _under_way = 0;
}

void smp_batch::proceed() {
    while (_under_way < window && !_jobs.empty()) {
        const action job = std::move(_jobs.front());
        _jobs.pop_front();
        job();
    }
    if (_under_way == 0 && _next) {
        std::exchange(_next, {})();
    }
}

} // namespace uhca::subnet::sm
