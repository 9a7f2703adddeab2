#include "ipoib/datagram_port.h"

#include <bit>
#include <fmt/core.h>
#include <numeric>
#include <sys/mman.h>

namespace uhca::ipoib {
namespace {

using os::made;
using os::must;

// Nothing holds a UD sender back, so this is room for all that a TCP connection has in flight.
constexpr std::uint32_t receive_slots = 4096;
constexpr std::uint32_t send_slots = 512;
constexpr std::uint32_t reserved_send_slots = send_slots / 2; // for one piece of a TCP stream
constexpr std::size_t receive_batch = 128;

constexpr std::size_t largest_mtu = 4096;
constexpr std::size_t cache_line = 64;
constexpr std::size_t route_header = sizeof(ib::global_route_header);
constexpr std::size_t send_bytes = send_slots * largest_mtu;
constexpr std::size_t memory_bytes = send_bytes + receive_slots * (cache_line + largest_mtu);

std::uint8_t* map_memory() {
    void* memory =
        mmap(nullptr, memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return static_cast<std::uint8_t*>(made(memory == MAP_FAILED ? nullptr : memory, "mmap"));
}

ibv_context* open_card() {
    const os::owner<ibv_device*, ibv_free_device_list> devices{
        made(ibv_get_device_list(nullptr), "cannot list the RDMA devices")};
    errno = ENODEV;
    return made(ibv_open_device(made(*devices, "the host has no card")), "cannot open the card");
}

ibv_sge piece_of(bytes memory, const ibv_mr& region) {
    return {reinterpret_cast<std::uintptr_t>(memory.data()),
            static_cast<std::uint32_t>(memory.size()), region.lkey};
}

template <typename Request>
void chain(std::vector<Request>& requests, std::vector<ibv_sge>& pieces) {
    for (std::size_t at = 0; at < requests.size(); ++at) {
        requests[at].sg_list = &pieces[at];
        requests[at].num_sge = 1;
        requests[at].next = at + 1 < requests.size() ? &requests[at + 1] : nullptr;
    }
}

} // namespace

void datagram_port::unmapper::operator()(std::uint8_t* memory) const {
    munmap(memory, memory_bytes);
}

datagram_port::datagram_port(std::uint8_t number)
    : _number(number), _memory(map_memory()), _context(open_card()),
      _domain(made(ibv_alloc_pd(_context.get()), "cannot make a protection domain")),
      _region(made(ibv_reg_mr(_domain.get(), _memory.get(), memory_bytes, IBV_ACCESS_LOCAL_WRITE),
                   "cannot register the buffers")),
      _channel(made(ibv_create_comp_channel(_context.get()), "cannot make a completion channel")),
      _sent(made(ibv_create_cq(_context.get(), send_slots, nullptr, _channel.get(), 0),
                 "cannot make a CQ")),
      _received(made(ibv_create_cq(_context.get(), receive_slots, nullptr, _channel.get(), 0),
                     "cannot make a CQ")),
      _ways_in_use(send_slots) {
    ibv_qp_init_attr shape{.send_cq = _sent.get(),
                           .recv_cq = _received.get(),
                           .cap = {send_slots, receive_slots, 1, 1},
                           .qp_type = IBV_QPT_UD};
    _qp.reset(made(ibv_create_qp(_domain.get(), &shape), "cannot make a QP"));
}

port_state datagram_port::query(std::uint16_t pkey) const {
    constexpr std::uint16_t full_member = 0x8000;
    ibv_port_attr port{};
    ibv_gid gid{};
    must(ibv_query_port(_context.get(), _number, &port), "cannot query the port");
    must(ibv_query_gid(_context.get(), _number, 0, &gid), "cannot query the port's GID");
    port_state state{port.state == IBV_PORT_ACTIVE, ib::lid{port.lid}, std::bit_cast<ib::gid>(gid),
                     static_cast<std::uint8_t>(port.active_mtu)};
    for (const int wanted : {pkey | full_member, pkey & ~full_member}) {
        const int index = ibv_get_pkey_index(_context.get(), _number,
                                             htobe16(static_cast<std::uint16_t>(wanted)));
        if (index >= 0 && !state.pkey_index) {
            state.pkey_index = index;
        }
    }
    return state;
}

void datagram_port::take_events() {
    for (ibv_async_event event{}; ibv_get_async_event(_context.get(), &event) == 0;) {
        const ibv_event_type type = event.event_type;
        ibv_ack_async_event(&event);
        if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_QP_FATAL ||
            type == IBV_EVENT_CQ_ERR) {
            throw std::runtime_error(fmt::format("the card reports: {}", ibv_event_type_str(type)));
        }
    }
}

void datagram_port::start(const port_state& port, std::uint32_t qkey, std::uint32_t mtu_bytes) {
    const bool is_running =
        _mtu == mtu_bytes && _qkey == qkey && _port.pkey_index == port.pkey_index;
    _port = port;
    if (is_running) {
        return;
    }
    _qkey = qkey;
    _mtu = mtu_bytes;
    const auto enter = [&](ibv_qp_state state, int with) {
        ibv_qp_attr wanted{.qp_state = state,
                           .qkey = qkey,
                           .pkey_index = port.pkey_index.value_or(0),
                           .port_num = _number};
        must(ibv_modify_qp(_qp.get(), &wanted, IBV_QP_STATE | with), "cannot start the QP");
    };
    enter(IBV_QPS_RESET, 0);
    _oldest_send = _sends = 0;
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    _idle_receives.resize(receive_slots);
    std::iota(_idle_receives.begin(), _idle_receives.end(), 0);
    post_receives();
    must(ibv_req_notify_cq(_received.get(), 0), "cannot arm the CQ");
    enter(IBV_QPS_RTR, 0);
    enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);
}

hardware_address datagram_port::address() const {
    return {hw::be32{_qp->qp_num}, _port.gid};
}

address_handle datagram_port::make_handle(ibv_ah_attr route) {
    route.port_num = _number;
    return {made(ibv_create_ah(_domain.get(), &route), "cannot make an address handle"),
            ibv_destroy_ah};
}

address_handle datagram_port::way_to(const ib::sa::path_record& path) {
    using record = ib::sa::path_record;
    return make_handle({.dlid = static_cast<std::uint16_t>(record::dlid.of(path)),
                        .sl = record::service_level.of(path),
                        .static_rate = static_cast<std::uint8_t>(record::rate.of(path))});
}

address_handle datagram_port::way_to(const ib::sa::member_record& group) {
    using record = ib::sa::member_record;
    return make_handle({.grh = {.dgid = std::bit_cast<ibv_gid>(record::mgid.of(group)),
                                .flow_label = record::flow_label.of(group),
                                .hop_limit = record::hop_limit.of(group),
                                .traffic_class = record::traffic_class.of(group)},
                        .dlid = static_cast<std::uint16_t>(record::mlid.of(group)),
                        .sl = record::service_level.of(group),
                        .static_rate = static_cast<std::uint8_t>(record::rate.of(group)),
                        .is_global = 1});
}

std::shared_ptr<void> datagram_port::attach(const ib::sa::member_record& group) {
    const auto gid = std::bit_cast<ibv_gid>(ib::sa::member_record::mgid.of(group));
    const auto lid = static_cast<std::uint16_t>(ib::sa::member_record::mlid.of(group));
    must(ibv_attach_mcast(_qp.get(), &gid, lid), "cannot attach to a multicast group");
    return {_qp.get(), [gid, lid](ibv_qp* qp) { ibv_detach_mcast(qp, &gid, lid); }};
}

bytes datagram_port::send_buffer(std::size_t slot) const {
    return {_memory.get() + slot * _mtu, _mtu};
}

// What follows the GRH starts a cache line.
bytes datagram_port::receive_buffer(std::size_t slot) const {
    return {_memory.get() + send_bytes + slot * (cache_line + _mtu) + cache_line - route_header,
            route_header + _mtu};
}

void datagram_port::send(const address_handle& way, std::uint32_t qpn, const frame& outgoing) {
    reap_sends();
    _pieces.clear();
    _send_requests.clear();
    cut_up(outgoing.offload, outgoing.packet, [&](std::size_t size) {
        if (encapsulation::size + size > _mtu || _sends == send_slots) {
            return bytes{};
        }
        const std::size_t slot = (_oldest_send + _sends++) % send_slots;
        const bytes datagram = send_buffer(slot).first(encapsulation::size + size);
        encapsulation::type.set(datagram, outgoing.type);
        encapsulation::reserved.set(datagram, 0);
        _ways_in_use[slot] = way;
        _pieces.push_back(piece_of(datagram, *_region));
        _send_requests.push_back(
            {.wr_id = slot, .opcode = IBV_WR_SEND, .wr = {.ud = {way.get(), qpn, _qkey}}});
        return datagram.subspan(encapsulation::size);
    });
    if (!_send_requests.empty()) {
        chain(_send_requests, _pieces);
        _send_requests.back().send_flags = IBV_SEND_SIGNALED;
        ibv_send_wr* refused = nullptr;
        must(ibv_post_send(_qp.get(), _send_requests.data(), &refused), "cannot send");
    }
}

void datagram_port::reap_sends() {
    for (ibv_wc done{}; _sends != 0 && ibv_poll_cq(_sent.get(), 1, &done) > 0;) {
        if (done.status != IBV_WC_SUCCESS) {
            // The send queue has stopped, and what is left in it is lost.
            start(_port, _qkey, std::exchange(_mtu, 0));
            return;
        }
        _sends -= (done.wr_id + send_slots - _oldest_send) % send_slots + 1;
        // Starting over keeps to the buffers that are in the cache.
        _oldest_send = _sends == 0 ? 0 : (done.wr_id + 1) % send_slots;
    }
}

bool datagram_port::has_room() {
    const auto is_roomy = [this] {
        reap_sends();
        return _sends <= send_slots - reserved_send_slots;
    };
    if (is_roomy()) {
        return true;
    }
    must(ibv_req_notify_cq(_sent.get(), 0), "cannot arm the CQ");
    return is_roomy();
}

void datagram_port::post_receives() {
    _pieces.clear();
    _receive_requests.clear();
    for (const std::uint64_t slot : _idle_receives) {
        _pieces.push_back(piece_of(receive_buffer(slot), *_region));
        _receive_requests.push_back({.wr_id = slot});
    }
    _idle_receives.clear();
    if (!_receive_requests.empty()) {
        chain(_receive_requests, _pieces);
        ibv_recv_wr* refused = nullptr;
        must(ibv_post_recv(_qp.get(), _receive_requests.data(), &refused), "cannot post receives");
    }
}

bool datagram_port::poll_receives() {
    post_receives();
    std::array<ibv_wc, receive_batch> batch; // NOLINT(cppcoreguidelines-init-variables)
    const int count = ibv_poll_cq(_received.get(), batch.size(), batch.data());
    must(count < 0 ? EIO : 0, "cannot poll the CQ");
    for (const ibv_wc& done : std::span{batch}.first(count)) {
        _idle_receives.push_back(done.wr_id);
        if (done.status != IBV_WC_SUCCESS) {
            _arrivals.clear();
            start(_port, _qkey, std::exchange(_mtu, 0));
            return false;
        }
        // A multicast comes back to its sender, to whom the kernel has given a copy already.
        const bool is_own = ib::lid{done.slid} == _port.lid && done.src_qp == _qp->qp_num;
        if (!is_own && done.byte_len >= route_header + encapsulation::size) {
            const bytes datagram =
                receive_buffer(done.wr_id).first(done.byte_len).subspan(route_header);
            _arrivals.push_back({encapsulation::type.of(datagram),
                                 datagram.subspan(encapsulation::size), ib::lid{done.slid}});
        }
    }
    return count != 0;
}

std::span<const arrival> datagram_port::receive() {
    _arrivals.clear();
    for (bool is_armed = false; _arrivals.empty();) {
        if (poll_receives()) {
            continue;
        }
        if (std::exchange(is_armed, true)) {
            break;
        }
        must(ibv_req_notify_cq(_received.get(), 0), "cannot arm the CQ");
    }
    return _arrivals;
}

void datagram_port::take_completion_events() {
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    if (ibv_get_cq_event(_channel.get(), &queue, &unused) == 0) {
        ibv_ack_cq_events(queue, 1);
    }
}

} // namespace uhca::ipoib
