#include "hca/refusals.h"

#include "hca/responder.h"

namespace uhca::hca {

[[gnu::noinline]] void explain_missing_qp(device& dev, const envelope& headers) {
    say_why(
        dev, fate::dropped, between(headers),
        "the host at LID {} has no such QP: the number is wrong, or the QP or its process has gone",
        headers.dlid);
}

bool is_fit_for_group(device& dev, const envelope& headers) {
    if (headers.service == hw::transport::ud && headers.has_grh &&
        headers.destination_qpn == ib::multicast_qpn) {
        return true;
    }
    say_why(dev, fate::dropped, between(headers),
            "a multicast must be UD, with a GRH (is_global), and to QP 0xffffff");
    return false;
}

[[gnu::noinline]] outcome ignore_out_of_step(device& dev, const route& way,
                                             const request& incoming) {
    const qp& pair = *way.to.pair;
    if (pair.state() == hw::qp_state::error) {
        say_why(dev, fate::dropped, between(way), "the peer QP is in ERR");
    } else {
        say_why(dev, fate::dropped, between(way),
                "{} has PSN {}, but the peer expects {}: sq_psn must equal the peer's rq_psn",
                incoming.opcode, fact::hex(incoming.psn), fact::hex(pair.expected_psn));
    }
    return outcome::silence;
}

[[gnu::noinline]] outcome refuse_length(device& dev, const route& way, const request& incoming) {
    say_why(dev, rejection(way.headers.service), between(way),
            "{} of {} is cut at a path MTU of {}, but the peer's is {}", incoming.opcode,
            fact::bytes(incoming.length), ib::mtu_bytes(way.headers.mtu),
            ib::mtu_bytes(hw::qp_context::mtu.of(way.to.pair->context.sizes.load())));
    return refuse(dev, way, qp_event::invalid_request);
}

[[gnu::noinline]] outcome refuse_operation(device& dev, const route& way, const request& incoming,
                                           memory::right needed) {
    const fate result = rejection(way.headers.service);
    if (incoming.is_atomic() && incoming.remote_address % sizeof(std::uint64_t) != 0) {
        say_why(dev, result, between(way), "{} at {} is not aligned to 8 bytes", incoming.opcode,
                fact::hex(incoming.remote_address));
    } else if (needed == memory::right::remote_write) {
        say_why(dev, result, between(way), "{} needs {} in the peer's qp_access_flags",
                incoming.opcode, needed);
    } else {
        say_why(dev, result, between(way),
                "{} needs {} in the peer's qp_access_flags, and its max_dest_rd_atomic above 0",
                incoming.opcode, needed);
    }
    return refuse(dev, way, qp_event::invalid_request);
}

[[gnu::noinline]] outcome refuse_key(device& dev, const route& way, const request& incoming,
                                     memory::right needed) {
    explain_denial(dev, rejection(way.headers.service), between(way), way.to.keys,
                   {key_use::remote, incoming.opcode, needed, incoming.rkey,
                    incoming.remote_address, incoming.length + incoming.bytes_after});
    return refuse(dev, way, qp_event::access_error);
}

void explain_long_wait(device& dev, const parties& who, hw::opcode operation,
                       clock::time_point& due) {
    if (clock::now() > due) {
        due = clock::time_point::max();
        say_why(dev, fate::waiting, who,
                "no receive is posted for {}, which with rnr_retry 7 waits for one for ever",
                operation);
    }
}

[[gnu::noinline]] outcome fail_for_own_buffer(device& dev, const parties& who) {
    say_why(dev, fate::failed, who,
            "the request's own buffer has been unmapped, or has lost its protection");
    return failure(hw::syndrome::local_protection);
}

} // namespace uhca::hca
