// The floor of scripts/bring-up.sh: preloaded into OpenSM, it answers each directed-route SMP
// inside umad_send, from a subnet in OpenSM's own memory. No other process runs, and no socket is
// used.

#include "hca/fabric_memory.h"
#include "subnet/event_log.h"
#include "subnet/network.h"
#include "subnet/topology_file.h"

#include <atomic>
#include <cstring>
#include <infiniband/umad.h>
#include <mutex>
#include <semaphore.h>

namespace uhca {
namespace {

class inner_subnet {
public:
    inner_subnet() {
        // NOLINTNEXTLINE(concurrency-mt-unsafe)
        const char* file = std::getenv("UHCA_INNER_TOPOLOGY");
        subnet::load(_network, subnet::read_topology(file != nullptr ? file : ""));
        _own = &_network.port_named("node0:1");
        _network.set_capabilities(*_own, ib::port_capability::is_sm, true);
        sem_init(&_waiting, 0, 0);
        _network.on_arrival = [this](subnet::port&, const subnet::management_datagram& arrived) {
            if (arrived.mad.is_directed() && arrived.mad.is_response()) {
                keep(arrived.mad);
            }
        };
    }

    void send(int agent, const ib::mad& smp) {
        if (smp.is_directed()) {
            const std::scoped_lock lock{_sending};
            _agent = agent;
            _network.send(*_own, subnet::management_datagram::to(ib::permissive_lid, smp));
            _network.deliver_queued();
        }
    }

    // OpenSM ends this wait by cancelling the thread.
    int receive(ib::mad& response) {
        while (sem_wait(&_waiting) != 0) {
        }
        const std::scoped_lock lock{_queueing};
        response = _responses.front();
        _responses.pop_front();
        return _agent;
    }

private:
    void keep(const ib::mad& response) {
        {
            const std::scoped_lock lock{_queueing};
            _responses.push_back(response);
        }
        sem_post(&_waiting);
    }

    os::event_loop _loop; // never run
    subnet::event_log _log;
    hca::fabric_memory _memory{hca::fabric_memory::create()};
    subnet::network _network{_loop, _log, _memory.state(), 0};
    subnet::port* _own = nullptr;
    std::atomic<int> _agent = 0;
    std::mutex _sending;
    std::mutex _queueing;
    std::deque<ib::mad> _responses;
    sem_t _waiting{};
};

// Never destroyed, which would only add to the time.
inner_subnet& the_subnet() {
    static auto* const made = new inner_subnet;
    return *made;
}

} // namespace
} // namespace uhca

extern "C" [[gnu::visibility("default")]] int umad_send(int /*portid*/, int agentid, void* umad,
                                                        int /*length*/, int /*timeout_ms*/,
                                                        int /*retries*/) {
    uhca::the_subnet().send(agentid, *static_cast<const uhca::ib::mad*>(umad_get_mad(umad)));
    return 0;
}

extern "C" [[gnu::visibility("default")]] int umad_recv(int /*portid*/, void* umad, int* length,
                                                        int /*timeout_ms*/) {
    std::memset(umad, 0, umad_size());
    *length = uhca::ib::mad_size;
    return uhca::the_subnet().receive(*static_cast<uhca::ib::mad*>(umad_get_mad(umad)));
}
