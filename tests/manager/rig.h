// Subnets with their built-in managers inside the test's own process, which runs their event loop.
#pragma once

#include "hca/fabric_memory.h"
#include "hca/routes.h"
#include "subnet/event_log.h"
#include "subnet/mad_layer.h"
#include "subnet/manager/manager.h"
#include "subnet/network.h"
#include "subnet/sa_client.h"
#include "support/text.h"

#include <asio/io_context.hpp>
#include <csignal>

namespace uhca::test {

using subnet::node;
using subnet::port;

class driven_loop : public os::event_loop {
public:
    // The loop catches these, but only run() would act on them.
    driven_loop() {
        for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
            static_cast<void>(std::signal(number, SIG_DFL));
        }
    }

    std::vector<const subnet::manager*> managers;

    // Until no manager is busy and nothing is due.
    void settle() {
        const auto is_calm = [this] {
            io().restart();
            return io().run_one_for(std::chrono::microseconds{200}) + io().poll() == 0 &&
                   std::ranges::none_of(managers, &subnet::manager::is_busy);
        };
        if (!run_until(is_calm)) {
            throw std::runtime_error("the subnet does not come to rest");
        }
    }

    // Whether there comes a time when no timer is left.
    [[nodiscard]] bool runs_dry() {
        io().restart();
        io().run_for(patience);
        return io().stopped();
    }

    template <std::predicate Condition>
    [[nodiscard]] bool run_until(Condition holds) {
        return wait_until([&] {
            io().restart();
            io().poll();
            return holds();
        });
    }
};

struct modelled_fabric {
    explicit modelled_fabric(driven_loop& events, std::uint64_t seed = 1)
        : loop(events), network(events, log, memory.state(), seed) {
        loop.managers.push_back(&manager);
    }

    node& add_switch(unsigned ports) {
        return network.add_node(
            {.type = ib::node_type::switch_node, .name = next_name(), .port_count = ports});
    }

    // With one port, on the next free one of `hub`.
    port& add_host(node& hub, subnet::node_settings settings = {}, ib::link_rate rate = {}) {
        settings.name = next_name();
        settings.port_count = 1;
        port& end = network.add_node(settings).port_at(1);
        network.connect(end, free_port(hub), rate);
        return end;
    }

    // Returns the port at `one`.
    port& cable(node& one, node& other, ib::link_rate rate = {}) {
        port& near = free_port(one);
        network.connect(near, free_port(other, &near), rate);
        return near;
    }

    static port& free_port(node& hub, const port* other_than = nullptr) {
        for (port& each : hub.ports) {
            if (each.number != 0 && each.peer == nullptr && !each.remote && &each != other_than) {
                return each;
            }
        }
        throw std::runtime_error("the switch is full");
    }

    [[nodiscard]] std::vector<port*> end_ports() {
        std::vector<port*> all;
        for (node& each : network.nodes()) {
            for (port& end : each.ports) {
                if (end.is_end_port()) {
                    all.push_back(&end);
                }
            }
        }
        return all;
    }

    // The ports by which data leaves on its way. Empty unless it arrives at `to`.
    [[nodiscard]] std::optional<std::vector<hca::port_id>> route(const port& from, const port& to) {
        hca::wiring& wiring = network.wiring();
        std::vector<hca::port_id> exits;
        const hca::route_end end =
            hca::walk(wiring, from.id, {to.lid(), ib::default_pkey}, hca::route_start::sent,
                      [&](const hca::wired_port& out, const hca::wired_port* /*in*/) {
                          exits.push_back(wiring.id_of(out));
                          return true;
                      });
        return end.fate == hca::route_fate::arrives && end.port == &to.wired ? std::optional{exits}
                                                                             : std::nullopt;
    }

    [[nodiscard]] verdict has_logged(const std::string& words) {
        std::string all;
        for (const subnet::event& each : log.after(0)) {
            all += each.sentence + "\n";
        }
        return verdict{contains(all, words)} << all;
    }

    [[nodiscard]] std::string next_name() const {
        return "n" + std::to_string(network.nodes().size());
    }

    driven_loop& loop;
    subnet::event_log log;
    hca::fabric_memory memory{hca::fabric_memory::create()};
    subnet::network network;
    subnet::mad_layer mads{loop, network};
    subnet::manager manager{network, mads, log};
    subnet::sa_client sa{network, mads, log};
};

// A cable between two fabrics, which carries their MADs.
class modelled_cable {
public:
    modelled_cable(modelled_fabric& one, modelled_fabric& other)
        : _ends{attach(one, 1), attach(other, 0)} {
        set_whole(true);
    }

    void set_whole(bool is_whole) {
        for (const end& each : _ends) {
            each.fabric->network.set_far_end_ready(*each.at, is_whole);
        }
    }

private:
    struct end {
        modelled_fabric* fabric;
        port* at;
    };

    end attach(modelled_fabric& near, std::size_t far) {
        port& at = near.network.spare_switch_port();
        near.network.attach_remote(at, [this, far](const subnet::management_datagram& datagram) {
            _ends.at(far).fabric->network.inject(*_ends.at(far).at, datagram);
        });
        return {&near, &at};
    }

    std::array<end, 2> _ends;
};

} // namespace uhca::test
