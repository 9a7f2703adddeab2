#include "support/verbs.h"

#include "os/file.h"

#include <algorithm>
#include <dlfcn.h>
#include <stdexcept>
#include <string_view>
#include <sys/mman.h>

namespace uhca::test {
namespace {

// Links `list` as verbs wants it, and passes it to a posting call.
template <typename Work, typename Request, typename Convert, typename Post>
posted post_list(std::span<const Request> list, Convert convert, Post post) {
    std::vector<Work> chain(list.size());
    for (std::size_t i = 0; i < list.size(); ++i) {
        chain[i] = convert(list[i]);
        chain[i].wr_id = list[i].id;
        chain[i].next = i + 1 < list.size() ? &chain[i + 1] : nullptr;
        chain[i].sg_list = const_cast<ibv_sge*>(list[i].pieces.data());
        chain[i].num_sge = static_cast<int>(list[i].pieces.size());
    }
    Work* bad = nullptr;
    const int error = post(chain.data(), &bad);
    if (error != 0 && bad == nullptr) {
        throw std::runtime_error("a post failed without setting bad_wr");
    }
    return {error, error == 0 ? list.size() : static_cast<std::size_t>(bad - chain.data())};
}

template <typename Post>
posted post_receives(std::span<const receive_request> list, Post post) {
    return post_list<ibv_recv_wr>(list, [](const receive_request&) { return ibv_recv_wr{}; }, post);
}

ibv_send_wr to_work_request(const request& from) {
    ibv_send_wr work{.opcode = from.opcode, .send_flags = from.flags};
    work.imm_data = from.immediate;
    if (from.to.ah != nullptr) {
        work.wr.ud = {from.to.ah, from.to.qpn, from.to.qkey};
    } else if (from.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
               from.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        work.wr.atomic = {from.remote.address, from.compare_add, from.swap, from.remote.key};
    } else {
        work.wr.rdma = {from.remote.address, from.remote.key};
    }
    return work;
}

// Close below 2^24, so that most tests see the PSN wrap.
std::uint32_t first_psn(std::uint32_t qpn) {
    return 0xffffff - (qpn % 8);
}

int required_mask(ibv_qp_type type, ibv_qp_state next) {
    const auto unless_ud = [&](int bits) { return type != IBV_QPT_UD ? bits : 0; };
    const auto if_rc = [&](int bits) { return type == IBV_QPT_RC ? bits : 0; };
    switch (next) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        return unless_ud(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
               if_rc(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    case IBV_QPS_RTS:
        return IBV_QP_SQ_PSN | if_rc(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                     IBV_QP_MAX_QP_RD_ATOMIC);
    default:
        return 0;
    }
}

owned<ibv_context> open_first_device() {
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list{ibv_get_device_list(nullptr),
                                                                    ibv_free_device_list};
    if (!list || *list == nullptr) {
        throw std::runtime_error("no RDMA device: run this test through ctest or `uhca run`");
    }
    return own(ibv_open_device(*list));
}

ibv_port_attr query_port(ibv_context* context, std::uint8_t number) {
    ibv_port_attr attributes{};
    must(ibv_query_port(context, number, &attributes), "ibv_query_port");
    return attributes;
}

std::byte* map_pages(std::size_t bytes) {
    void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(start == MAP_FAILED ? -1 : 0, "mmap");
    return static_cast<std::byte*>(start);
}

} // namespace

void must(int result, const char* call) {
    if (result != 0) {
        os::fail(result > 0 ? result : errno, call);
    }
}

device::device() : _context(open_first_device()), _pd(own(ibv_alloc_pd(context()))) {}

ibv_device_attr device::attributes() const {
    ibv_device_attr attributes{};
    must(ibv_query_device(context(), &attributes), "ibv_query_device");
    return attributes;
}

ibv_port_attr device::port(std::uint8_t number) const {
    return query_port(context(), number);
}

ibv_gid device::gid(std::uint8_t number) const {
    ibv_gid gid{};
    must(ibv_query_gid(context(), number, 0, &gid), "ibv_query_gid");
    return gid;
}

hw::chip device::chip() const {
    const auto* found =
        std::ranges::find(hw::pci_devices, attributes().vendor_part_id, &hw::pci_device::id);
    if (found == hw::pci_devices.end()) {
        throw std::runtime_error("the device is neither a Tavor nor an Arbel");
    }
    return found->mode;
}

bool device::stock_provider() const {
    Dl_info library{};
    if (dladdr(reinterpret_cast<void*>(context()->ops.poll_cq), &library) == 0) {
        throw std::runtime_error("the provider's poll_cq lies in no library");
    }
    return std::string_view{library.dli_fname}.find("/libmthca-") != std::string_view::npos;
}

std::optional<ibv_async_event> device::next_event(clock::duration limit) const {
    if (!wait_readable(context()->async_fd, limit)) {
        return std::nullopt;
    }
    ibv_async_event event{};
    must(ibv_get_async_event(context(), &event), "ibv_get_async_event");
    ibv_ack_async_event(&event);
    return event;
}

owned<ibv_ah> device::address_handle(std::uint16_t lid, std::uint8_t port) const {
    ibv_ah_attr path{.dlid = lid, .port_num = port};
    return own(ibv_create_ah(pd(), &path));
}

pages::pages(std::size_t bytes) : _start(map_pages(bytes), unmapper{bytes}) {}

void pages::unmapper::operator()(std::byte* start) const {
    munmap(start, bytes);
}

region::region(ibv_pd* pd, std::span<std::byte> bytes, unsigned access)
    : _bytes(bytes), _mr(own(ibv_reg_mr(pd, bytes.data(), bytes.size(), access))) {}

ibv_sge region::piece(std::size_t offset, std::size_t length) const {
    return {remote(offset).address, static_cast<std::uint32_t>(length), _mr->lkey};
}

remote_memory region::remote(std::size_t offset) const {
    return {reinterpret_cast<std::uintptr_t>(_bytes.data()) + offset, _mr->rkey};
}

std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
    std::vector<std::byte> bytes(size);
    fill(bytes, seed);
    return bytes;
}

void fill(std::span<std::byte> bytes, std::uint64_t seed) {
    std::uint64_t state = seed;
    for (std::byte& byte : bytes) {
        state = (state + 1) * 0x9e3779b97f4a7c15;
        byte = static_cast<std::byte>(1 + ((state >> 40) % 255));
    }
}

completion_queue::completion_queue(const device& hca, int entries, ibv_comp_channel* events)
    : _cq(own(ibv_create_cq(hca.context(), entries, nullptr, events, 0))) {}

std::optional<ibv_wc> completion_queue::poll() const {
    ibv_wc completion{};
    const int count = ibv_poll_cq(get(), 1, &completion);
    if (count < 0) {
        throw std::runtime_error("ibv_poll_cq failed");
    }
    return count == 1 ? std::optional{completion} : std::nullopt;
}

ibv_wc completion_queue::next(clock::duration limit) const {
    std::optional<ibv_wc> completion;
    if (!wait_until([&] { return (completion = poll()).has_value(); }, limit) || !completion) {
        throw std::runtime_error("no completion came in time");
    }
    return *completion;
}

queue_pair::queue_pair(ibv_pd* pd, ibv_cq* send_cq, ibv_cq* receive_cq, const qp_options& options)
    : _granted{} {
    ibv_qp_init_attr wanted{.send_cq = send_cq,
                            .recv_cq = receive_cq,
                            .srq = options.srq,
                            .cap = options.capacity,
                            .qp_type = options.type,
                            .sq_sig_all = options.signal_all ? 1 : 0};
    _qp = own(ibv_create_qp(pd, &wanted));
    _granted = wanted.cap;
}

qp_address queue_pair::address(std::uint8_t port) const {
    return {query_port(_qp->context, port).lid, number(), first_psn(number())};
}

ibv_qp_attr queue_pair::query() const {
    constexpr int everything = (IBV_QP_DEST_QPN << 1) - 1;
    ibv_qp_attr attributes{};
    ibv_qp_init_attr creation{};
    must(ibv_query_qp(get(), &attributes, everything, &creation), "ibv_query_qp");
    return attributes;
}

qp_change queue_pair::step_to(ibv_qp_state next, const qp_address& other,
                              const link_options& link) const {
    return {{.qp_state = next,
             .path_mtu = link.mtu,
             .qkey = link.qkey,
             .rq_psn = other.psn,
             .sq_psn = first_psn(number()),
             .dest_qp_num = other.qpn,
             .qp_access_flags = link.access,
             .ah_attr = {.dlid = other.lid, .port_num = link.port},
             .pkey_index = link.pkey_index,
             .max_rd_atomic = link.initiator_reads,
             .max_dest_rd_atomic = link.responder_reads,
             .min_rnr_timer = link.rnr_timer,
             .port_num = link.port,
             .timeout = link.timeout,
             .retry_cnt = link.retries,
             .rnr_retry = link.rnr_retries},
            IBV_QP_STATE | required_mask(_qp->qp_type, next)};
}

int queue_pair::try_modify(qp_change change) const {
    return ibv_modify_qp(get(), &change.attributes, change.mask);
}

void queue_pair::connect(const qp_address& other, const link_options& link,
                         ibv_qp_state last) const {
    for (const ibv_qp_state next : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        if (_qp->state < next && next <= last) {
            modify(step_to(next, other, link));
        }
    }
    if (_qp->state != last) {
        throw std::logic_error("the QP is past that state: reset it first");
    }
}

posted queue_pair::try_post(std::span<const request> list) const {
    return post_list<ibv_send_wr>(list, to_work_request, [&](auto* first, auto** bad) {
        return ibv_post_send(get(), first, bad);
    });
}

posted queue_pair::try_receive(std::span<const receive_request> list) const {
    return post_receives(list,
                         [&](auto* first, auto** bad) { return ibv_post_recv(get(), first, bad); });
}

int queue_pair::try_receive(std::vector<ibv_sge> pieces, std::uint64_t id) const {
    const receive_request one{std::move(pieces), id};
    return try_receive(std::span{&one, 1}).error;
}

shared_receive_queue::shared_receive_queue(ibv_pd* pd, std::uint32_t depth, std::uint32_t sges) {
    ibv_srq_init_attr wanted{.attr = {.max_wr = depth, .max_sge = sges}};
    _srq = own(ibv_create_srq(pd, &wanted));
}

ibv_srq_attr shared_receive_queue::query() const {
    ibv_srq_attr attributes{};
    must(ibv_query_srq(get(), &attributes), "ibv_query_srq");
    return attributes;
}

posted shared_receive_queue::try_receive(std::span<const receive_request> list) const {
    return post_receives(
        list, [&](auto* first, auto** bad) { return ibv_post_srq_recv(get(), first, bad); });
}

void shared_receive_queue::receive(std::vector<ibv_sge> pieces, std::uint64_t id) const {
    const receive_request one{std::move(pieces), id};
    must(try_receive({&one, 1}).error, "ibv_post_srq_recv");
}

endpoint::endpoint(const device& hca, const qp_options& options, std::size_t memory_bytes)
    : memory(hca.pd(), memory_bytes),
      // Room for both queues, even if each is granted twice the depth that it asks for.
      cq(hca, static_cast<int>(
                  std::clamp(2 * (options.capacity.max_send_wr + options.capacity.max_recv_wr),
                             256U, hw::max_cqes))),
      qp(hca.pd(), cq.get(), cq.get(), options) {}

void connect(const queue_pair& one, const queue_pair& other, const link_options& link) {
    one.connect(other.address(link.port), link);
    other.connect(one.address(link.port), link);
}

} // namespace uhca::test
