// The three ways to post to an SQ.
#include "send_batch.h"

#include <limits>
#include <tuple>

namespace uhca::provider {

namespace {

template <hw::chip Chip>
[[gnu::always_inline]] inline int add_request(send_batch<Chip>& batch, const queue_pair& qp,
                                              const ibv_send_wr& request, unsigned verb,
                                              std::size_t count) {
    // A bind in a work request is for a type 2 window.
    if (verb > IBV_WR_ATOMIC_FETCH_AND_ADD) [[unlikely]] {
        return EINVAL;
    }
    if (const int error = batch.begin(verb, request.wr_id, request.send_flags)) [[unlikely]] {
        return error;
    }

    const auto& [rdma, atomic, ud] = std::tie(request.wr.rdma, request.wr.atomic, request.wr.ud);
    if (verb == IBV_WR_SEND || verb == IBV_WR_SEND_WITH_IMM) {
        if (qp.datagrams && batch.set_destination(ud.ah, ud.remote_qpn, ud.remote_qkey) != 0) {
            return EINVAL;
        }
    } else if (verb <= IBV_WR_RDMA_READ) {
        batch.set_remote(rdma.rkey, rdma.remote_addr);
    } else if (verb == IBV_WR_ATOMIC_CMP_AND_SWP) {
        batch.set_atomic(atomic.rkey, atomic.remote_addr, atomic.swap, atomic.compare_add);
    } else {
        batch.set_atomic(atomic.rkey, atomic.remote_addr, atomic.compare_add, 0);
    }
    if (verb == IBV_WR_SEND_WITH_IMM || verb == IBV_WR_RDMA_WRITE_WITH_IMM) {
        batch.set_immediate(request.imm_data);
    }

    const int error = (request.send_flags & IBV_SEND_INLINE) != 0
                          ? batch.set_inline(request.sg_list, count, qp.sq.max_sges)
                          : batch.set_gather_list(request.sg_list, count);
    return error != 0 ? error : batch.finish();
}

// Runs `fill` on a new batch under the SQ's lock, and commits the WQEs that it finished.
template <hw::chip Chip, typename Fill>
int post_batch(queue_pair& qp, Fill fill) {
    const std::scoped_lock guard{qp.sq.lock};
    send_progress progress{};
    send_batch<Chip> batch{qp, progress};
    batch.start();
    const int error = fill(batch);
    batch.commit();
    return error;
}

template <hw::chip Chip>
[[gnu::flatten]] int post_send(ibv_qp* verbs, ibv_send_wr* list, ibv_send_wr** refused) {
    queue_pair& qp = queue_pair::of(verbs);
    return post_batch<Chip>(qp, [&](send_batch<Chip>& batch) {
        return post_each(list, refused, [&](const ibv_send_wr& request) {
            const unsigned verb = number_in(request.opcode);
            const auto count = static_cast<std::size_t>(request.num_sge);
            // The commonest request gets a copy of the code without loops or tables.
            if (verb == IBV_WR_SEND && count == 1) [[likely]] {
                return add_request(batch, qp, request, IBV_WR_SEND, 1);
            }
            return add_request(batch, qp, request, verb, count);
        });
    });
}

// Changes the byte of the key that is no part of the window's index.
template <hw::chip Chip>
std::uint32_t next_rkey(std::uint32_t rkey) {
    return Chip == hw::chip::arbel ? ibv_inc_rkey(rkey) : rkey + (1U << 24);
}

template <hw::chip Chip>
int bind_mw(ibv_qp* verbs, ibv_mw* window, ibv_mw_bind* request) {
    // Local write access means nothing for a window, but programs pass their region's flags.
    constexpr unsigned rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    if (verbs == nullptr || verbs->context != window->context ||
        (request->bind_info.mw_access_flags & ~rights) != 0) {
        return EINVAL;
    }
    return post_batch<Chip>(queue_pair::of(verbs), [&](send_batch<Chip>& batch) {
        if (const int error = batch.begin(IBV_WR_BIND_MW, request->wr_id, request->send_flags)) {
            return error;
        }
        window->rkey = next_rkey<Chip>(window->rkey);
        batch.set_binding(window->rkey, request->bind_info);
        return batch.finish();
    });
}

// The ibv_wr_ calls. A WQE is finished by the next builder or by ibv_wr_complete, since its setters
// come in any order. After an error every call does nothing, and ibv_wr_complete reports it.
template <hw::chip Chip>
class extended_send {
    using batch_type = send_batch<Chip>;

public:
    static void install(ibv_qp_ex& qp) {
        install_builders(qp);
        install_setters(qp);
        qp.wr_start = [](ibv_qp_ex* verbs) {
            queue_pair& started = queue_pair::of(verbs);
            started.sq.lock.lock();
            batch_type{started, started.progress}.start();
        };
        qp.wr_abort = [](ibv_qp_ex* verbs) { queue_pair::of(verbs).sq.lock.unlock(); };
        qp.wr_complete = complete;
    }

private:
    using qp_ex = ibv_qp_ex*;
    using key = std::uint32_t;
    using word = std::uint64_t;

    static void install_builders(ibv_qp_ex& qp) {
        qp.wr_send = [](qp_ex verbs) { build(verbs, IBV_WR_SEND, [](batch_type&) {}); };
        qp.wr_send_imm = [](qp_ex verbs, __be32 immediate) {
            build(verbs, IBV_WR_SEND_WITH_IMM,
                  [=](batch_type& batch) { batch.set_immediate(immediate); });
        };
        qp.wr_rdma_write = rdma<IBV_WR_RDMA_WRITE>;
        qp.wr_rdma_read = rdma<IBV_WR_RDMA_READ>;
        qp.wr_rdma_write_imm = [](qp_ex verbs, key rkey, word address, __be32 immediate) {
            build(verbs, IBV_WR_RDMA_WRITE_WITH_IMM, [=](batch_type& batch) {
                batch.set_remote(rkey, address);
                batch.set_immediate(immediate);
            });
        };
        qp.wr_atomic_cmp_swp = [](qp_ex verbs, key rkey, word address, word compare, word swap) {
            build(verbs, IBV_WR_ATOMIC_CMP_AND_SWP,
                  [=](batch_type& batch) { batch.set_atomic(rkey, address, swap, compare); });
        };
        qp.wr_atomic_fetch_add = [](qp_ex verbs, key rkey, word address, word addend) {
            build(verbs, IBV_WR_ATOMIC_FETCH_AND_ADD,
                  [=](batch_type& batch) { batch.set_atomic(rkey, address, addend, 0); });
        };
        qp.wr_bind_mw = unsupported;
        qp.wr_local_inv = unsupported;
        qp.wr_send_inv = unsupported;
        qp.wr_send_tso = unsupported;
        qp.wr_atomic_write = unsupported;
    }

    static void install_setters(ibv_qp_ex& qp) {
        qp.wr_set_ud_addr = [](qp_ex verbs, ibv_ah* ah, std::uint32_t qpn, key qkey) {
            set(verbs, [=](batch_type& batch) { return batch.set_destination(ah, qpn, qkey); });
        };
        qp.wr_set_sge = [](qp_ex verbs, key lkey, word address, std::uint32_t length) {
            const ibv_sge only{address, length, lkey};
            set(verbs, [&](batch_type& batch) { return batch.set_gather_list(&only, 1); });
        };
        qp.wr_set_sge_list = [](qp_ex verbs, std::size_t count, const ibv_sge* list) {
            set(verbs, [=](batch_type& batch) { return batch.set_gather_list(list, count); });
        };
        qp.wr_set_inline_data_list = set_inline;
        qp.wr_set_inline_data = [](qp_ex verbs, void* address, std::size_t length) {
            const ibv_data_buf only{address, length};
            set_inline(verbs, 1, &only);
        };
        qp.wr_set_xrc_srqn = unsupported;
    }

    template <typename Step>
    [[gnu::always_inline]] static void unless_failed(qp_ex verbs, Step step) {
        queue_pair& qp = queue_pair::of(verbs);
        if (qp.progress.error == 0) [[likely]] {
            batch_type batch{qp, qp.progress};
            qp.progress.error = step(batch, qp.progress.wqe != nullptr);
        }
    }

    template <typename Fill>
    [[gnu::flatten]] static void build(qp_ex verbs, unsigned verb, Fill fill) {
        unless_failed(verbs, [&](batch_type& batch, bool begun) {
            int error = begun ? batch.finish() : 0;
            if (error == 0) {
                error = batch.begin(verb, verbs->wr_id, verbs->wr_flags);
            }
            if (error == 0) {
                fill(batch);
            }
            return error;
        });
    }

    template <typename Setter>
    [[gnu::flatten]] static void set(qp_ex verbs, Setter setter) {
        unless_failed(
            verbs, [&](batch_type& batch, bool begun) { return begun ? setter(batch) : EINVAL; });
    }

    template <ibv_wr_opcode Verb>
    static void rdma(qp_ex verbs, key rkey, word address) {
        build(verbs, Verb, [=](batch_type& batch) { batch.set_remote(rkey, address); });
    }

    static void set_inline(qp_ex verbs, std::size_t count, const ibv_data_buf* list) {
        set(verbs, [=](batch_type& batch) {
            return batch.set_inline(list, count, std::numeric_limits<std::uint32_t>::max());
        });
    }

    template <typename... Arguments>
    static void unsupported(qp_ex verbs, Arguments... /*ignored*/) {
        unless_failed(verbs, [](batch_type&, bool) { return EOPNOTSUPP; });
    }

    [[gnu::flatten]] static int complete(qp_ex verbs) {
        unless_failed(verbs, [](batch_type& batch, bool begun) {
            const int error = begun ? batch.finish() : 0;
            if (error == 0) {
                batch.commit();
            }
            return error;
        });
        queue_pair& qp = queue_pair::of(verbs);
        const std::scoped_lock guard{std::adopt_lock, qp.sq.lock};
        return qp.progress.error;
    }
};

} // namespace

void add_extended_send(queue_pair& qp) {
    if (qp.domain->device.mode == hw::chip::arbel) {
        extended_send<hw::chip::arbel>::install(qp);
    } else {
        extended_send<hw::chip::tavor>::install(qp);
    }
}

void add_send_verbs(abi::context_ops& ops, hw::chip mode) {
    const bool arbel = mode == hw::chip::arbel;
    ops.post_send = arbel ? post_send<hw::chip::arbel> : post_send<hw::chip::tavor>;
    ops.bind_mw = arbel ? bind_mw<hw::chip::arbel> : bind_mw<hw::chip::tavor>;
}

} // namespace uhca::provider
