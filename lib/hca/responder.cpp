#include "hca/responder.h"

#include "hca/paths.h"

namespace uhca::hca {
namespace {

using hw::qp_context;
using hw::syndrome;
using hw::transport;
using memory::copy_result;

bool has_gid(const port& at, const ib::gid& gid) {
    for (std::uint32_t index = 0; index < at.guids.size(); ++index) {
        if (at.guids[index].get() != 0 && at.gid(index) == gid) {
            return true;
        }
    }
    return false;
}

template <typename... Facts>
bool excludes(device& dev, const route& way, cause<sizeof...(Facts)> clause, Facts... facts) {
    say_why(dev, fate::dropped, between(way), clause, facts...);
    return false;
}

bool is_ready_qp(device& dev, const route& way) {
    const qp& pair = *way.to.pair;
    const envelope& headers = way.headers;
    if (pair.number.get() == 0 ||
        (!ib::is_multicast(headers.dlid) && pair.number.get() != headers.destination_qpn)) {
        explain_missing_qp(dev, headers);
        return false;
    }
    if (const hw::qp_state state = pair.state(); state < hw::qp_state::rtr) {
        return excludes(dev, way, "the peer QP is still in {}, and takes nothing before RTR",
                        state);
    }
    return pair.service() == headers.service ||
           excludes(dev, way, "it is {}, but the peer QP is {}", headers.service, pair.service());
}

bool passes_port(device& dev, const route& way) {
    const envelope& headers = way.headers;
    const std::uint32_t port_pkey = way.to.pair->context.primary.port_pkey.load();
    if (const std::uint32_t own = hw::qp_path::port.of(port_pkey); own != way.port) {
        return excludes(dev, way, "it arrives at port {}, but the peer QP is on port {}", way.port,
                        own);
    }
    port& at = way.to.on->port_at(way.port);
    if (!at.active.get()) {
        return excludes(dev, way, "port {} is not active", at.link);
    }
    if (headers.has_grh && !ib::is_multicast(headers.dlid) &&
        !has_gid(at, headers.grh.destination)) {
        return excludes(dev, way, "the GID in its GRH is none of those of port {}", at.link);
    }
    const std::uint16_t pkey =
        at.pkeys[hw::qp_path::pkey_index.of(port_pkey) % at.pkeys.size()].get();
    if (!ib::pkeys_match(headers.pkey, pkey)) {
        at.pkey_violations.atomic().fetch_add(1);
        return excludes(dev, way,
                        "its P_Key {} does not match the peer QP's {}: they need the same "
                        "partition, and one full member",
                        fact::hex(headers.pkey), fact::hex(pkey));
    }
    return true;
}

bool is_from_partner(device& dev, const route& way) {
    const envelope& headers = way.headers;
    const qp_context& context = way.to.pair->context;
    if (headers.service == transport::ud) {
        if (const std::uint32_t qkey = context.qkey.load(); headers.qkey != qkey) {
            way.to.on->port_at(way.port).qkey_violations.atomic().fetch_add(1);
            return excludes(dev, way, "its Q_Key is {}, but the peer QP's is {}",
                            fact::hex(headers.qkey), fact::hex(qkey));
        }
        return true;
    }
    // A reliable request also needs its answer to find the way back.
    const auto lid = static_cast<ib::lid>(context.primary.destination.load());
    const std::uint32_t qpn = context.remote_qpn.load();
    return (lid == headers.slid &&
            (headers.service == transport::uc || qpn == headers.source_qpn)) ||
           excludes(dev, way,
                    "it comes from LID {}, but the peer QP is connected to QP {} at LID {}",
                    headers.slid, fact::hex(qpn), lid);
}

bool comes_by(const route& way, const hw::qp_path& path) {
    const path_view own = view_of(*way.to.on, path);
    return own.port_number == way.port && own.dlid == way.headers.slid &&
           own.slid == way.headers.dlid;
}

// A request from the peer that comes by the alternate path asks an armed QP to migrate. It must
// wait until the daemon has seen to that.
bool must_migrate_first(device& dev, const route& way) {
    qp& pair = *way.to.pair;
    const qp_context& context = pair.context;
    if (!is_armed(context) || pair.number.get() != way.headers.destination_qpn ||
        pair.state() < hw::qp_state::rtr || pair.state() == hw::qp_state::error ||
        pair.service() != way.headers.service || comes_by(way, context.primary)) {
        return false;
    }
    if (!comes_by(way, context.alternate)) {
        raise(dev, *way.to.on, pair, qp_event::migration_error);
        return false;
    }
    pair.peer_has_migrated.set(true);
    dev.notify(*way.to.on, pair);
    return true;
}

// All packets of a message but the last must be exactly as long as the responder's MTU.
std::uint32_t longest_accepted(const route& way) {
    const std::uint32_t mtu = qp_context::mtu.of(way.to.pair->context.sizes.load());
    return mtu == way.headers.mtu ? hw::max_message_bytes
                                  : ib::mtu_bytes(std::min<std::uint32_t>(mtu, way.headers.mtu));
}

// Words in private memory are told apart by process and address. Shared ones have an address in
// each process, of which only the offset in the page is common.
claim_on<claim_kind::word>& claim_on_word(host& on, const memory::span& word) {
    constexpr std::uint64_t smallest_page = 4096;
    constexpr std::uint64_t scatter = 0x9e37'79b9'7f4a'7c15;
    const std::uint64_t identity =
        word.source->in_shared_mapping.get()
            ? word.address % smallest_page
            : word.address ^ (static_cast<std::uint64_t>(word.source->owner.get()) << 48);
    return on.atomic_words[((identity * scatter) >> 32) % on.atomic_words.size()];
}

} // namespace

[[gnu::noinline]] outcome admit(device& dev, route& way, std::uint64_t generation) {
    way.generation = 0;
    if (must_migrate_first(dev, way)) {
        return outcome::busy;
    }
    if (!is_ready_qp(dev, way) || !passes_port(dev, way) || !is_from_partner(dev, way)) {
        return outcome::silence;
    }
    if (!take_bearings(dev, *way.to.on, *way.to.pair, way.to)) {
        return outcome::busy;
    }
    const envelope& headers = way.headers;
    way.longest_accepted = longest_accepted(way);
    way.longest_in_train = 0;
    way.cqe_start = {
        way.to.pair->context.local_qpn, hw::be32{0}, hw::be32{headers.source_qpn},
        hw::be32{hw::cqe::service_level(headers.service_level) |
                 hw::cqe::has_grh(headers.service == transport::ud && headers.has_grh) |
                 hw::cqe::path_bits(
                     ib::is_multicast(headers.dlid)
                         ? 0
                         : ib::path_bits_of(headers.dlid, way.to.on->port_at(way.port).lmc.get())) |
                 hw::cqe::source_lid(static_cast<std::uint32_t>(headers.slid))}};
    way.generation = ib::is_multicast(headers.dlid) ? 0 : generation;
    return outcome::done;
}

[[gnu::noinline]] outcome refuse(device& dev, const route& way, qp_event why) {
    if (way.headers.service == transport::rc) {
        raise(dev, *way.to.on, *way.to.pair, why);
    }
    return failure(why == qp_event::access_error ? syndrome::remote_access
                                                 : syndrome::remote_invalid_request);
}

[[gnu::noinline]] outcome after_failed_copy(device& dev, const route& way, copy_result how,
                                            copy_result if_remote) {
    if (how == copy_result::out_of_reach) {
        return outcome::busy;
    }
    if (how == copy_result::owner_gone) {
        say_why(dev, fate::dropped, between(way), "the process at one end has just ended");
        return outcome::silence;
    }
    if (how != if_remote) {
        return fail_for_own_buffer(dev, between(way));
    }
    say_why(dev, rejection(way.headers.service), between(way),
            "the memory behind its rkey has been unmapped, or has lost its protection");
    return refuse(dev, way, qp_event::access_error);
}

[[gnu::noinline]] outcome operate_atomically(device& dev, const route& way, const request& incoming,
                                             const memory::span& word,
                                             std::span<const memory::span> result) {
    const auto result_from = [&incoming](std::uint64_t old) {
        if (incoming.opcode == hw::opcode::fetch_add) {
            return old + incoming.swap_or_add;
        }
        return old == incoming.compare ? incoming.swap_or_add : old;
    };
    std::uint64_t old = 0;
    const std::array old_bytes{memory::span::of(&old, sizeof(old))};
    {
        const held_claim held{claim_on_word(*way.to.on, word)};
        if (!held) {
            return outcome::busy;
        }
        if (word.direct != nullptr) {
            const std::atomic_ref target{*reinterpret_cast<std::uint64_t*>(word.direct)};
            old = target.load(std::memory_order_relaxed);
            while (!target.compare_exchange_weak(old, result_from(old))) {
            }
        } else {
            const std::span remote{&word, 1};
            copy_result copied = dev.reach.copy(std::span{old_bytes}, remote);
            const std::uint64_t next = result_from(old);
            if (copied == copy_result::done && next != old) {
                const std::array next_bytes{memory::span::of(&next, sizeof(next))};
                copied = dev.reach.copy(remote, std::span{next_bytes});
            }
            if (copied != copy_result::done) {
                return after_failed_copy(dev, way, copied, copied);
            }
        }
    }
    return dev.reach.copy(result, std::span{old_bytes}) == copy_result::done
               ? outcome::done
               : fail_for_own_buffer(dev, between(way));
}

} // namespace uhca::hca
