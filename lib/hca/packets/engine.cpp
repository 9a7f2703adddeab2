#include "hca/packets/engine.h"

#include "hca/delivery.h"
#include "hca/packets/requester.h"
#include "hca/packets/responder.h"
#include "hca/packets/yield_requests.h"
#include "hca/paths.h"
#include "hca/refusals.h"

namespace uhca::hca {
namespace {

// Then commands and cables have their turn.
constexpr std::chrono::microseconds longest_run{100};

// Enough of one to say why a packet reaches no QP.
envelope envelope_of(const ib::packet_headers& headers) {
    return {.service = headers.service,
            .has_grh = headers.has_grh,
            .slid = headers.slid,
            .dlid = headers.dlid,
            .source_qpn = headers.source_qpn,
            .destination_qpn = headers.destination_qpn};
}

} // namespace

struct packet_engine::active_qp {
    active_qp(device& dev, host& on, qp& pair, packet_carrier& carrier, std::size_t& queued_bytes)
        : here(dev, on, pair, carrier), requester(here), responder(here, queued_bytes) {}

    struct schedule {
        bool is_ready = false;
        bool waits_for_room = false;
        clock::time_point alarm_time;
        os::event_loop::wait alarm;
    };
    [[nodiscard]] schedule& of(half which) { return halves.at(static_cast<std::size_t>(which)); }

    station here;
    packet_requester requester;
    packet_responder responder;
    std::array<schedule, 2> halves;
};

packet_engine::packet_engine(device& dev, os::event_loop& loop, packet_carrier& carrier)
    : _dev(dev), _loop(loop), _carrier(carrier),
      _yields(std::make_unique<yield_requests>(dev.state.memory, loop)) {}

// Emptied first, since each entry may look for others as it ends.
packet_engine::~packet_engine() {
    const auto ending = std::exchange(_active, {});
}

packet_engine::active_qp& packet_engine::activate(host& on, qp& pair) {
    std::unique_ptr<active_qp>& entry = _active[&pair];
    if (!entry) {
        entry = std::make_unique<active_qp>(_dev, on, pair, _carrier, _queued_bytes);
    }
    return *entry;
}

// The QPs of a process that has died lose their numbers some time before they are destroyed.
packet_engine::active_qp* packet_engine::find(const qp* pair) {
    const auto found = _active.find(pair);
    return found != _active.end() && pair->number.get() != 0 ? found->second.get() : nullptr;
}

bool packet_engine::resume_sends(host& on, qp& pair) {
    if (pair.sq.runner.get() == queue_runner::direct) {
        return false;
    }
    make_ready(activate(on, pair), half::requester);
    run();
    return pair.sq.runner.get() != queue_runner::direct;
}

bool packet_engine::flush(qp& pair) {
    const auto found = _active.find(&pair);
    return found == _active.end() || found->second->responder.flush_taken_receive();
}

bool packet_engine::forget(qp& pair) {
    if (!flush(pair)) {
        return false;
    }
    const auto ending = _active.extract(&pair);
    return true;
}

void packet_engine::receive(const wired_port& at, const ib::packet& packet) {
    const ib::packet_headers& headers = packet.headers;
    host* on = at.has_host.get() ? _dev.fabric.find(at.host.get()) : nullptr;
    if (ib::is_multicast(headers.dlid)) {
        if (on != nullptr) {
            deliver_to_group(*on, at.number, packet);
        }
        return;
    }
    const std::uint32_t qpn = headers.destination_qpn;
    if (on == nullptr || qpn == 0 || on->qp_at(qpn).number.get() != qpn) {
        explain_missing_qp(_dev, envelope_of(headers));
        return;
    }
    deliver(*on, on->qp_at(qpn), at.number, packet);
}

void packet_engine::deliver_to_group(host& on, std::uint8_t port, const ib::packet& packet) {
    const ib::packet_headers& headers = packet.headers;
    const multicast_group* group = is_fit_for_group(_dev, envelope_of(headers))
                                       ? find_group(on, headers.dlid, headers.grh.destination)
                                       : nullptr;
    if (group == nullptr) {
        return;
    }
    for (const cell<std::uint32_t>& qpn : group->members) {
        qp& member = on.qp_at(qpn.get());
        const bool is_its_own = _sender != nullptr && &_sender->here.pair == &member;
        if (qpn.get() != 0 && member.number.get() == qpn.get() &&
            view_of(on, member.context.primary).port_number == port &&
            !(is_its_own && member.blocks_own_multicast)) {
            deliver(on, member, port, packet);
        }
    }
}

void packet_engine::deliver(host& on, qp& pair, std::uint8_t port, const ib::packet& packet) {
    active_qp& active = activate(on, pair);
    // A request can wait until the QP is able to take it. A response will be asked for again.
    const outcome entry = active.here.admit(port, packet.headers);
    const bool is_response = ib::is_response(packet.headers.kind);
    if (entry != outcome::done && (is_response || entry != outcome::busy)) {
        return;
    }
    _yields->count(pair.owner.get(), packet.payload.size());
    if (is_response) {
        active.requester.take(packet);
        make_ready(active, half::requester);
    } else {
        active.responder.take(port, packet, [this] { return senders_ticket(); });
        make_ready(active, half::responder);
    }
}

queue_ticket packet_engine::senders_ticket() {
    if (_sender == nullptr) {
        return {};
    }
    queue_ticket ticket = _sender->requester.ticket.lock();
    if (ticket.use_count() == 0) {
        ticket = {nullptr,
                  [this, pair = &_sender->here.pair](void*) { wake(pair, half::requester); }};
        _sender->requester.ticket = ticket;
    }
    return ticket;
}

void packet_engine::answer() {
    run();
}

void packet_engine::room_again() {
    for (const auto& [pair, which] : std::exchange(_waiting_for_room, {})) {
        if (active_qp* active = find(pair)) {
            active->of(which).waits_for_room = false;
            make_ready(*active, which);
        }
    }
    run_soon();
}

void packet_engine::make_ready(active_qp& active, half which) {
    if (!std::exchange(active.of(which).is_ready, true)) {
        _ready.at(static_cast<std::size_t>(which)).push_back(&active.here.pair);
    }
}

void packet_engine::wake(const qp* pair, half which) {
    if (active_qp* active = find(pair)) {
        make_ready(*active, which);
        run_soon();
    }
}

void packet_engine::plan(active_qp& active, half which, const next_turn& next) {
    active_qp::schedule& turns = active.of(which);
    if (next.at_once) {
        make_ready(active, which);
        return;
    }
    if (next.with_room && !std::exchange(turns.waits_for_room, true)) {
        _waiting_for_room.emplace_back(&active.here.pair, which);
    }
    // An alarm that has become too early is cheaper than setting it anew for each ACK.
    if (next.at && (!turns.alarm || *next.at < turns.alarm_time)) {
        turns.alarm_time = *next.at;
        turns.alarm = _loop.after(*next.at - clock::now(), [this, &active, which] {
            active.of(which).alarm.reset();
            make_ready(active, which);
            run();
        });
    }
}

void packet_engine::give_turns(half which) {
    for (const qp* pair : std::exchange(_ready.at(static_cast<std::size_t>(which)), {})) {
        active_qp* active = find(pair);
        if (active == nullptr || !std::exchange(active->of(which).is_ready, false)) {
            continue;
        }
        _sender = which == half::requester ? active : nullptr;
        const next_turn next = which == half::requester ? active->requester.take_turn()
                                                        : active->responder.take_turn();
        _sender = nullptr;
        _yields->count(pair->owner.get(), std::exchange(active->here.bytes_sent, 0));
        plan(*active, which, next);
    }
}

// Responders come last, so that a QP has answered all that it took before any command can end it,
// and before any requester here looks at its clock.
void packet_engine::run() {
    if (std::exchange(_is_running, true)) {
        return;
    }
    const clock::time_point end = clock::now() + longest_run;
    do {
        give_turns(half::requester);
        give_turns(half::responder);
    } while (!is_idle() && clock::now() < end);
    _is_running = false;
    run_soon();
}

void packet_engine::run_soon() {
    if (!_is_running && !_next_run && !is_idle()) {
        _next_run = _loop.after({}, [this] {
            _next_run.reset();
            run();
        });
    }
}

} // namespace uhca::hca
