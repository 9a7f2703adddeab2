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

bool is_addressed(const route& way) {
    const qp& pair = *way.to.pair;
    const envelope& headers = way.headers;
    const qp_context& context = pair.context;
    const std::uint32_t port_pkey = context.primary.port_pkey.load();
    const bool is_multicast = ib::is_multicast(headers.dlid);
    if (pair.number.get() == 0 || (!is_multicast && pair.number.get() != headers.destination_qpn) ||
        pair.state() < hw::qp_state::rtr || pair.service() != headers.service ||
        hw::qp_path::port.of(port_pkey) != way.port) {
        return false;
    }
    port& at = way.to.on->port_at(way.port);
    if (!at.active.get() ||
        (headers.has_grh && !is_multicast && !has_gid(at, headers.grh.destination))) {
        return false;
    }
    if (!ib::pkeys_match(headers.pkey,
                         at.pkeys[hw::qp_path::pkey_index.of(port_pkey) % at.pkeys.size()].get())) {
        at.pkey_violations.atomic().fetch_add(1);
        return false;
    }
    if (headers.service == transport::ud) {
        if (headers.qkey != context.qkey.load()) {
            at.qkey_violations.atomic().fetch_add(1);
            return false;
        }
        return true;
    }
    // A reliable request also needs its answer to find the way back.
    return static_cast<ib::lid>(context.primary.destination.load()) == headers.slid &&
           (headers.service == transport::uc || context.remote_qpn.load() == headers.source_qpn);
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
    if (!is_addressed(way)) {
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
        return outcome::silence;
    }
    return how == if_remote ? refuse(dev, way, qp_event::access_error)
                            : failure(syndrome::local_protection);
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
               : failure(syndrome::local_protection);
}

} // namespace uhca::hca
