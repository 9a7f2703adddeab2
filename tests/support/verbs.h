// Owners for verbs objects, on plain libibverbs. A set-up call that fails throws, which fails the
// test; a test of a call that should fail makes that call itself, or uses a try_ member.
#pragma once

#include "hw/chip.h"
#include "support/wait.h"

#include <cstddef>
#include <cstdint>
#include <infiniband/verbs.h>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace uhca::test {

// Destroys any verbs object, and fails the test if that is refused.
struct destroyer {
    void operator()(ibv_context* context) const;
    void operator()(ibv_pd* pd) const;
    void operator()(ibv_mr* mr) const;
    void operator()(ibv_mw* window) const;
    void operator()(ibv_comp_channel* events) const;
    void operator()(ibv_cq* cq) const;
    void operator()(ibv_srq* srq) const;
    void operator()(ibv_qp* qp) const;
    void operator()(ibv_ah* ah) const;
};

template <typename Object>
using owned = std::unique_ptr<Object, destroyer>;

// Throws unless a call that returns 0 or an errno value succeeded.
void must(int result, const char* call);

// Takes what a creating call returned. Throws with errno if that is null.
template <typename Object>
[[nodiscard]] owned<Object> own(Object* created) {
    must(created == nullptr ? -1 : 0, "creating a verbs object");
    return owned<Object>{created};
}

// The errno of a creating call that failed, or 0 if it succeeded.
template <typename Object>
[[nodiscard]] int error_of(Object* created) {
    const int error = errno;
    return owned<Object>{created} ? 0 : error;
}

inline constexpr std::size_t page_bytes = 4096;
inline constexpr std::size_t grh_bytes = sizeof(ibv_grh);
inline constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned full_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
inline constexpr std::uint32_t default_qkey = 0x11223344;

// The host's mthca0, opened, with a PD.
class device {
public:
    device();

    [[nodiscard]] ibv_context* context() const { return _context.get(); }
    [[nodiscard]] ibv_pd* pd() const { return _pd.get(); }
    [[nodiscard]] ibv_device_attr attributes() const;
    [[nodiscard]] ibv_port_attr port(std::uint8_t number = 1) const;
    [[nodiscard]] std::uint16_t lid(std::uint8_t number = 1) const { return port(number).lid; }
    [[nodiscard]] ibv_gid gid(std::uint8_t number = 1) const;

    [[nodiscard]] hw::chip chip() const;
    // Whether the distribution's libmthca drives it, rather than our provider.
    [[nodiscard]] bool stock_provider() const;

    // The next asynchronous event, already acknowledged.
    [[nodiscard]] std::optional<ibv_async_event> next_event(clock::duration limit = patience) const;

    [[nodiscard]] owned<ibv_ah> address_handle(std::uint16_t lid, std::uint8_t port = 1) const;

private:
    owned<ibv_context> _context;
    owned<ibv_pd> _pd;
};

// Fresh private pages, unmapped on destruction.
class pages {
public:
    explicit pages(std::size_t bytes);
    [[nodiscard]] std::span<std::byte> span() const {
        return {_start.get(), _start.get_deleter().bytes};
    }

private:
    struct unmapper {
        std::size_t bytes;
        void operator()(std::byte* start) const;
    };
    std::unique_ptr<std::byte, unmapper> _start;
};

struct remote_memory {
    std::uint64_t address = 0;
    std::uint32_t key = 0;

    [[nodiscard]] remote_memory operator+(std::uint64_t offset) const {
        return {address + offset, key};
    }
};

// A registration of memory that someone else owns.
class region {
public:
    region(ibv_pd* pd, std::span<std::byte> bytes, unsigned access = full_access);

    [[nodiscard]] ibv_mr* get() const { return _mr.get(); }
    [[nodiscard]] std::span<std::byte> bytes() const { return _bytes; }
    [[nodiscard]] std::span<std::byte> bytes(std::size_t offset, std::size_t length) const {
        return _bytes.subspan(offset, length);
    }
    // These do not check their arguments, so that a test can reach outside the region.
    [[nodiscard]] ibv_sge piece(std::size_t offset, std::size_t length) const;
    [[nodiscard]] ibv_sge whole() const { return piece(0, _bytes.size()); }
    [[nodiscard]] remote_memory remote(std::size_t offset = 0) const;

    void deregister() { _mr.reset(); }

private:
    std::span<std::byte> _bytes;
    owned<ibv_mr> _mr;
};

// Zeroed, page-aligned memory with its registration.
class buffer : private pages, public region {
public:
    buffer(ibv_pd* pd, std::size_t size, unsigned access = full_access)
        : pages(size), region(pd, span(), access) {}
};

// Bytes that depend on the seed and on their position, so that a misplaced copy shows. None is 0.
[[nodiscard]] std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed);
void fill(std::span<std::byte> bytes, std::uint64_t seed);

class completion_queue {
public:
    explicit completion_queue(const device& hca, int entries = 256,
                              ibv_comp_channel* events = nullptr);

    [[nodiscard]] ibv_cq* get() const { return _cq.get(); }
    // One look.
    [[nodiscard]] std::optional<ibv_wc> poll() const;
    // Throws if none comes in time.
    [[nodiscard]] ibv_wc next(clock::duration limit = patience) const;

private:
    owned<ibv_cq> _cq;
};

struct qp_options {
    ibv_qp_type type = IBV_QPT_RC;
    ibv_qp_cap capacity{.max_send_wr = 64,
                        .max_recv_wr = 64,
                        .max_send_sge = 4,
                        .max_recv_sge = 4,
                        .max_inline_data = 64};
    ibv_srq* srq = nullptr;
    bool signal_all = false;
};

// What the other end needs in order to connect. `psn` is the first that this end sends.
struct qp_address {
    std::uint16_t lid = 0;
    std::uint32_t qpn = 0;
    std::uint32_t psn = 0;
};

// Each QP type takes the attributes that apply to it.
struct link_options {
    std::uint8_t port = 1;
    std::uint16_t pkey_index = 0;
    std::uint32_t qkey = default_qkey;
    unsigned access = remote_access;
    ibv_mtu mtu = IBV_MTU_1024;
    std::uint8_t responder_reads = 4;
    std::uint8_t rnr_timer = 1; // 10 us
    std::uint8_t timeout = 14;  // 67 ms
    std::uint8_t retries = 7;
    std::uint8_t rnr_retries = 7; // for ever
    std::uint8_t initiator_reads = 4;
};

struct qp_change {
    ibv_qp_attr attributes;
    int mask;
};

struct datagram_target {
    ibv_ah* ah = nullptr;
    std::uint32_t qpn = 0;
    std::uint32_t qkey = default_qkey;
};

struct request {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    std::vector<ibv_sge> pieces;
    remote_memory remote;
    datagram_target to;
    std::uint64_t id = 0;
    unsigned flags = IBV_SEND_SIGNALED;
    std::uint32_t immediate = 0; // as it goes into the request, and comes out of the completion
    std::uint64_t compare_add = 0;
    std::uint64_t swap = 0;
};

struct receive_request {
    std::vector<ibv_sge> pieces;
    std::uint64_t id = 0;
};

// The result of posting a list. `accepted` counts the requests before bad_wr.
struct posted {
    int error;
    std::size_t accepted;

    bool operator==(const posted&) const = default;
};

class queue_pair {
public:
    queue_pair(ibv_pd* pd, ibv_cq* send_cq, ibv_cq* receive_cq, const qp_options& options = {});
    // Takes over a QP that the caller has created.
    queue_pair(owned<ibv_qp> qp, const ibv_qp_cap& granted)
        : _qp(std::move(qp)), _granted(granted) {}

    [[nodiscard]] ibv_qp* get() const { return _qp.get(); }
    [[nodiscard]] std::uint32_t number() const { return _qp->qp_num; }
    [[nodiscard]] const ibv_qp_cap& granted() const { return _granted; }
    [[nodiscard]] qp_address address(std::uint8_t port = 1) const;
    [[nodiscard]] ibv_qp_attr query() const;
    [[nodiscard]] ibv_qp_state state() const { return query().qp_state; }

    // Every attribute, with the mask that the usual step into `next` requires of this QP's type.
    [[nodiscard]] qp_change step_to(ibv_qp_state next, const qp_address& other = {},
                                    const link_options& link = {}) const;
    [[nodiscard]] int try_modify(qp_change change) const;
    void modify(const qp_change& change) const { must(try_modify(change), "ibv_modify_qp"); }
    // A change of state that sets no attribute.
    void move_to(ibv_qp_state next) const { modify({{.qp_state = next}, IBV_QP_STATE}); }
    // Takes the usual steps from its present state up to `last`: INIT, RTR or RTS.
    void connect(const qp_address& other, const link_options& link = {},
                 ibv_qp_state last = IBV_QPS_RTS) const;

    [[nodiscard]] posted try_post(std::span<const request> list) const;
    [[nodiscard]] int try_post(const request& one) const { return try_post({&one, 1}).error; }
    void post(const request& one) const { must(try_post(one), "ibv_post_send"); }

    [[nodiscard]] posted try_receive(std::span<const receive_request> list) const;
    [[nodiscard]] int try_receive(std::vector<ibv_sge> pieces, std::uint64_t id = 0) const;
    void receive(std::vector<ibv_sge> pieces, std::uint64_t id = 0) const {
        must(try_receive(std::move(pieces), id), "ibv_post_recv");
    }

    void destroy() { _qp.reset(); }

private:
    owned<ibv_qp> _qp;
    ibv_qp_cap _granted;
};

class shared_receive_queue {
public:
    explicit shared_receive_queue(ibv_pd* pd, std::uint32_t depth = 64, std::uint32_t sges = 4);

    [[nodiscard]] ibv_srq* get() const { return _srq.get(); }
    [[nodiscard]] ibv_srq_attr query() const;

    [[nodiscard]] posted try_receive(std::span<const receive_request> list) const;
    void receive(std::vector<ibv_sge> pieces, std::uint64_t id = 0) const;

private:
    owned<ibv_srq> _srq;
};

// A QP with one CQ for both of its queues, and memory to work on.
struct endpoint {
    explicit endpoint(const device& hca, const qp_options& options = {},
                      std::size_t memory_bytes = 16 * page_bytes);

    buffer memory;
    completion_queue cq;
    queue_pair qp;
};

// Brings two QPs of this process to RTS, each pointing at the other.
void connect(const queue_pair& one, const queue_pair& other, const link_options& link = {});

} // namespace uhca::test
