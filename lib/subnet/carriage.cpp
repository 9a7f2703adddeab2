// How a MAD gets from port to port, and who takes it there.

#include "hca/route_causes.h"
#include "subnet/agents.h"

namespace uhca::subnet {
namespace {

using ib::mad_method;
using ib::permissive_lid;

// So that a storm of MADs leaves the daemon time for its other work.
constexpr unsigned deliveries_per_turn = 16384;

hca::traffic traffic_of(const management_datagram& datagram) {
    constexpr std::size_t local_route_header = 8;
    return {1, (local_route_header + ib::datagram_overhead_bytes + ib::mad_size +
                (datagram.grh ? sizeof(ib::global_route_header) : 0)) /
                   4};
}

attribute_handler handler_for(const ib::mad& request) {
    if ((request.method() != mad_method::get && request.method() != mad_method::set) ||
        (request.is_directed() && ib::mad_header::returning.of(request))) {
        return nullptr;
    }
    if (ib::is_subnet_management(request.management_class())) {
        return subnet_handler_for(request);
    }
    return request.management_class() == ib::mad_class::performance
               ? performance_handler_for(request)
               : nullptr;
}

ib::mad answer(attribute_handler handler, network& subnet, port& entry, ib::mad request) {
    static_assert(ib::smp_class_version == ib::performance_class_version);
    const bool is_understood = ib::mad_header::base_version.of(request) == ib::mad_base_version &&
                               ib::mad_header::class_version.of(request) == ib::smp_class_version;
    const ib::mad_status status = is_understood
                                      ? handler({subnet, end_port_of(entry), entry, request})
                                      : ib::mad_status::bad_version;
    return ib::make_response(request, status);
}

// Also finds the index of its P_Key. A full member's entry is preferred: it can answer anyone.
bool passes_general_checks(port& end, management_datagram& datagram) {
    std::optional<std::size_t> found;
    for (std::size_t index = 0; index < end.pkeys.size(); ++index) {
        if (ib::pkeys_match(datagram.pkey, end.pkeys[index]) &&
            (!found || end.pkeys[index] > end.pkeys[*found])) {
            found = index;
        }
    }
    if (!found) {
        add_violations(end, ib::port_info::pkey_violations);
        return false;
    }
    if (datagram.qkey != ib::general_services_qkey) {
        add_violations(end, ib::port_info::qkey_violations);
        return false;
    }
    datagram.pkey_index = static_cast<std::uint16_t>(*found);
    return true;
}

} // namespace

class network::journey {
public:
    journey(network& subnet, queued& item)
        : _subnet(subnet), _start(*item.start), _at(item.start),
          _has_entered(item.reached != stage::sent), _datagram(item.datagram),
          _mad(item.datagram.mad),
          _is_smp(item.datagram.destination_qpn == ib::subnet_management_qpn) {}

    void make(stage reached) {
        if (reached == stage::arrived) {
            arrive(*_at);
            return;
        }
        if (_has_entered) {
            hca::count_traffic{traffic_of(_datagram)}.received(_at->wired);
        }
        const leg last = _is_smp && _mad.is_directed() ? follow_path() : follow_lid();
        port* end = last == leg::leaves ? _at : &end_port_of(*_at);
        _subnet.taps(_start, last == leg::lost ? nullptr : end, _datagram);
        if (last == leg::leaves) {
            (*_at->remote)(_datagram);
        } else if (last == leg::arrives) {
            arrive(*end);
        }
    }

    // As hca::walk() crosses a link.
    bool operator()(hca::wired_port& out, hca::wired_port* in) {
        const hca::count_traffic counting{traffic_of(_datagram)};
        port& leaving = _subnet.port_at(_subnet.wiring().id_of(out));
        if (out.marks.get() != 0 && _subnet.link_filter &&
            !_subnet.link_filter(leaving, _datagram)) {
            counting(out, nullptr);
            return false;
        }
        _at = in != nullptr ? leaving.peer : &leaving;
        _has_entered = true;
        return counting(out, in);
    }

private:
    enum class leg : std::uint8_t { arrives, leaves, lost };

    [[nodiscard]] hca::packet_address address() const {
        return {_datagram.dlid, _datagram.pkey, _is_smp};
    }

    [[nodiscard]] hca::parties parties() const {
        const hca::wired_port& sender = _start.wired;
        return {{sender.has_host.get(), sender.host.get(),
                 _start.remote ? _datagram.slid : _start.lid(), _datagram.source_qpn},
                hca::party_at(_datagram.dlid, _datagram.destination_qpn)};
    }

    template <typename... Facts>
    void lose(hca::cause<sizeof...(Facts)> clause, Facts... facts) const {
        if (_subnet.engine != nullptr) {
            hca::say_why(*_subnet.engine, hca::fate::dropped, parties(), clause, facts...);
        }
    }

    [[nodiscard]] leg leg_for(hca::route_end end) const {
        hca::count_loss(end, 1);
        if (end.fate == hca::route_fate::arrives) {
            return leg::arrives;
        }
        if (end.fate == hca::route_fate::leaves) {
            return leg::leaves;
        }
        if (_subnet.engine != nullptr) {
            hca::explain_loss(*_subnet.engine, parties(), address(), end);
        }
        return leg::lost;
    }

    leg follow_lid() {
        return leg_for(hca::walk(_subnet.wiring(), _at->id, address(),
                                 _has_entered ? hca::route_start::entering : hca::route_start::sent,
                                 std::ref(*this)));
    }

    // Only a switch passes an SMP on.
    leg hop(unsigned pointer, ib::const_mad_bytes path) {
        port* out = _at->owner.find_port(path[pointer]);
        if (out == nullptr || out->number == 0 ||
            (!_at->owner.is_switch() && (_has_entered || out != _at))) {
            lose("its directed route cannot go on from {} by port {}", _at->id, path[pointer]);
            return leg::lost;
        }
        ib::smp_header::hop_pointer.set(_mad, static_cast<std::uint8_t>(pointer));
        _datagram.slid = _datagram.dlid = permissive_lid;
        return leg_for(hca::cross_link(_subnet.wiring(), out->wired, address(), *this));
    }

    // A directed route may have a LID-routed part before it, and one after it.
    leg leave_path(unsigned pointer, ib::lid onward) {
        ib::smp_header::hop_pointer.set(_mad, static_cast<std::uint8_t>(pointer));
        if (onward == permissive_lid) {
            return leg::arrives;
        }
        _datagram.slid = end_port_of(*_at).lid();
        _datagram.dlid = onward;
        return follow_lid();
    }

    // While it crosses link N of its path, in either direction, the hop pointer is N.
    leg follow_path() {
        const unsigned hops = ib::smp_header::hop_count.of(_mad);
        const bool returns = ib::mad_header::returning.of(_mad);
        const ib::lid origin = ib::smp_header::directed_slid.of(_mad);
        const ib::lid target = ib::smp_header::directed_dlid.of(_mad);
        if (!_has_entered) {
            ib::smp_header::hop_pointer.set(_mad,
                                            static_cast<std::uint8_t>(returns ? hops + 1 : 0));
            if ((returns ? target : origin) == permissive_lid) {
                _datagram.slid = _datagram.dlid = permissive_lid;
            }
        }
        unsigned pointer = ib::smp_header::hop_pointer.of(_mad);
        if (hops > ib::smp_header::max_hops || pointer > hops + 1) {
            lose("its directed route has a hop count of {} and a pointer of {}", hops, pointer);
            return leg::lost;
        }
        leg last = _datagram.dlid != permissive_lid ? follow_lid() : leg::arrives;
        if (last != leg::arrives || pointer == (returns ? 0 : hops + 1)) {
            return last;
        }
        if (returns) {
            while (last == leg::arrives && pointer > 1) {
                last = hop(--pointer, ib::smp_header::return_path.of(_mad));
            }
            return last == leg::arrives ? leave_path(0, origin) : last;
        }
        while (last == leg::arrives) {
            if (pointer != 0) {
                ib::smp_header::return_path.in(_mad)[pointer] = _at->number;
            }
            if (pointer == hops) {
                return leave_path(hops + 1, target);
            }
            last = hop(++pointer, ib::smp_header::initial_path.of(_mad));
        }
        return last;
    }

    void arrive(port& end) {
        if (_datagram.destination_qpn > ib::general_services_qpn &&
            _subnet.on_arrival_for_program) {
            _subnet.on_arrival_for_program(end, _datagram);
            return;
        }
        if (_is_smp && _datagram.source_qpn != ib::subnet_management_qpn) {
            lose("only QP {} may send an SMP", ib::subnet_management_qpn);
            return;
        }
        if (const std::uint32_t qpn = ib::qpn_of(_mad.management_class());
            _datagram.destination_qpn != qpn) {
            lose("a MAD of its class must go to QP {}", qpn);
            return;
        }
        if (!_is_smp && !passes_general_checks(end, _datagram)) {
            if (_datagram.qkey != ib::general_services_qkey) {
                lose("its Q_Key is {}, but QP 1's is {}", hca::fact::hex(_datagram.qkey),
                     hca::fact::hex(ib::general_services_qkey));
            } else {
                lose("its P_Key {} matches none of port {}", hca::fact::hex(_datagram.pkey),
                     end.id);
            }
            return;
        }
        const bool is_repress = _is_smp && _mad.method() == mad_method::trap_repress;
        const attribute_handler handler = handler_for(_mad);
        if (handler == nullptr && !is_repress) {
            if (_subnet.on_arrival) {
                _subnet.on_arrival(end, _datagram);
            }
        } else if (_is_smp && !passes_key_check(_subnet, end, _datagram)) {
            lose("its M_Key is not that of port {}", end.id);
        } else if (is_repress) {
            repress_trap(end, _mad);
        } else {
            management_datagram back = _datagram.reply(answer(handler, _subnet, *_at, _mad));
            back.pkey = _is_smp ? back.pkey : end.pkeys[back.pkey_index];
            _subnet.send(end, back);
        }
    }

    network& _subnet;
    port& _start;
    port* _at; // the port by which it has entered its present node, or else its sender
    bool _has_entered;
    management_datagram& _datagram;
    ib::mad& _mad;
    bool _is_smp;
};

void network::send(port& from, const management_datagram& datagram) {
    enqueue(from, stage::sent, datagram);
    _queue.back().datagram.slid =
        ib::with_path_bits(from.lid(), from.lmc(), static_cast<unsigned>(datagram.slid));
}

void network::inject(port& entry, const management_datagram& datagram) {
    if (entry.has_link()) {
        enqueue(entry, stage::entering, datagram);
    }
}

void network::hand_over(port& end, const management_datagram& datagram) {
    enqueue(end, stage::arrived, datagram);
}

void network::enqueue(port& start, stage reached, const management_datagram& datagram) {
    _queue.push_back({&start, reached, datagram});
    if (!_is_delivering) {
        deliver_soon();
    }
}

// The wait is left to expire even if the queue is emptied first: one costs less than many.
void network::deliver_soon() {
    if (!_next_delivery) {
        _next_delivery = _loop.after({}, [this] {
            _next_delivery.reset();
            deliver_queued();
        });
    }
}

void network::deliver_queued() {
    if (std::exchange(_is_delivering, true)) {
        return;
    }
    for (unsigned left = deliveries_per_turn; left != 0 && !_queue.empty(); --left) {
        try {
            journey{*this, _queue.front()}.make(_queue.front().reached);
        } catch (const std::exception& error) {
            _log.record("mad", _queue.front().start->owner.name,
                        std::string{"a MAD from here could not be handled: "} + error.what());
        }
        _queue.pop_front();
    }
    _is_delivering = _has_counted = false;
    if (!_queue.empty()) {
        deliver_soon();
    }
}

ib::mad network::ask_locally(port& end, const ib::mad& request) {
    const attribute_handler handler = handler_for(request);
    return handler != nullptr ? answer(handler, *this, end, request)
                              : ib::make_response(request, ib::mad_status::unsupported_attribute);
}

} // namespace uhca::subnet
