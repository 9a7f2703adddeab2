#include "driver/kernel/qp_attributes.h"

#include "driver/kernel/require.h"
#include "hca/paths.h"
#include "hw/address_vector.h"
#include "ib/link.h"

#include <cstring>

namespace uhca::driver {
namespace {

using hw::address_vector;
using hw::be32;
using hw::qp_context;
using hw::qp_path;
using hw::transport;

// Indexed by hw::qp_state, hw::migration_state and the device's rate code. The port runs at 10
// Gb/s, at which Tavor's absolute rates and Arbel's fractions have the same codes.
constexpr std::array verbs_states{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS,
                                  IBV_QPS_SQE,   IBV_QPS_SQD,  IBV_QPS_ERR, IBV_QPS_SQD};
constexpr std::array verbs_migrations{IBV_MIG_ARMED, IBV_MIG_REARM, IBV_MIG_ARMED,
                                      IBV_MIG_MIGRATED};
constexpr std::array verbs_rates{IBV_RATE_10_GBPS, IBV_RATE_2_5_GBPS, IBV_RATE_10_GBPS,
                                 IBV_RATE_5_GBPS};

template <typename Table>
std::optional<std::uint32_t> code_in(const Table& table, std::uint32_t value) {
    const auto found = std::ranges::find_if(table, [value](auto entry) { return entry == value; });
    return found == table.end() ? std::nullopt
                                : std::optional{static_cast<std::uint32_t>(found - table.begin())};
}

struct masks {
    std::uint32_t required;
    std::uint32_t optional;
};

// From the tables of the Modify Queue Pair verb, InfiniBand Architecture Specification 11.2.4.2.
std::optional<masks> attributes_of(ibv_qp_state from, ibv_qp_state to, transport service) {
    const bool is_ud = service == transport::ud;
    const auto connected = [is_ud](std::uint32_t mask) { return is_ud ? 0 : mask; };
    const auto reliable = [service](std::uint32_t mask) {
        return service == transport::rc ? mask : 0;
    };
    const std::uint32_t admission = is_ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    const std::uint32_t initial = admission | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    const std::uint32_t responder = reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    const std::uint32_t requester =
        reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    const std::uint32_t running = admission | connected(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE) |
                                  reliable(IBV_QP_MIN_RNR_TIMER);

    struct transition {
        ibv_qp_state from;
        ibv_qp_state to;
        masks attributes;
    };
    const std::array<transition, 9> transitions{{
        {IBV_QPS_RESET, IBV_QPS_INIT, {initial, 0}},
        {IBV_QPS_INIT, IBV_QPS_INIT, {0, initial}},
        {IBV_QPS_INIT,
         IBV_QPS_RTR,
         {connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) | responder,
          admission | IBV_QP_PKEY_INDEX | connected(IBV_QP_ALT_PATH)}},
        {IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN | requester, running | IBV_QP_CUR_STATE}},
        {IBV_QPS_RTS, IBV_QPS_RTS, {0, running | IBV_QP_CUR_STATE}},
        {IBV_QPS_RTS, IBV_QPS_SQD, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
        {IBV_QPS_SQD, IBV_QPS_RTS, {0, running | IBV_QP_CUR_STATE}},
        {IBV_QPS_SQD,
         IBV_QPS_SQD,
         {0, running | IBV_QP_PKEY_INDEX | connected(IBV_QP_AV) | reliable(IBV_QP_PORT) |
                 requester | responder}},
        {IBV_QPS_SQE, IBV_QPS_RTS, {0, admission | IBV_QP_CUR_STATE}},
    }};
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return masks{};
    }
    for (const transition& known : transitions) {
        if (known.from == from && known.to == to) {
            return known.attributes;
        }
    }
    return std::nullopt;
}

template <typename Field, typename Value>
void put(be32& word, Field field, Value value) {
    word = be32{field.with(word.value(), value)};
}

// Refuses a value that the field would cut short.
template <typename Field>
void put_whole(be32& word, Field field, std::uint32_t value) {
    require(field.of(field(value)) == value);
    put(word, field, value);
}

std::uint32_t log_ceiling(std::uint32_t value) {
    return value <= 1 ? 0 : std::countr_zero(std::bit_ceil(value));
}

qp_context initial_context(const qp_setup& setup) {
    constexpr std::uint32_t log_ack_interval = 10;
    constexpr std::uint32_t log_in_flight = 9;
    qp_context context{
        .flags = be32{qp_context::service(setup.service) |
                      qp_context::migration(hw::migration_state::migrated) |
                      qp_context::wqe_events(true)},
        .uar = be32{setup.uar},
        .local_qpn = be32{setup.qpn},
        .pd = be32{setup.pd},
        .wqe_lkey = be32{setup.lkey},
        .requester = be32{qp_context::log_ack_interval(log_ack_interval) |
                          qp_context::log_in_flight(log_in_flight) | qp_context::reads(true) |
                          qp_context::writes(true) | qp_context::atomics(true) |
                          qp_context::signal_all(setup.signals_all)},
        .send_cqn = be32{setup.send_cqn},
        .responder =
            be32{qp_context::no_credits(setup.srqn.has_value()) | qp_context::signal_all(true)},
        .receive_cqn = be32{setup.receive_cqn},
        .srq = be32{qp_context::has_srq(setup.srqn.has_value()) |
                    qp_context::srqn(setup.srqn.value_or(0))}};
    if (setup.service == transport::ud) {
        context.sizes = be32{qp_context::mtu(setup.max_mtu) |
                             qp_context::log_max_message(ib::log_mtu_bytes(setup.max_mtu))};
    }
    if (setup.chip == hw::chip::arbel) {
        const hw::qp_shape& shape = setup.shape;
        put(context.sizes, qp_context::log_rq_depth, log_ceiling(shape.rq.depth));
        put(context.sizes, qp_context::log_rq_units, log_ceiling(shape.rq.stride / hw::wqe_unit));
        put(context.sizes, qp_context::log_sq_depth, log_ceiling(shape.sq.depth));
        put(context.sizes, qp_context::log_sq_units, log_ceiling(shape.sq.stride / hw::wqe_unit));
        context.sq_offset = be32{shape.sq.offset};
        context.sq_record = be32{setup.sq_record};
        context.rq_record = be32{setup.rq_record};
    }
    return context;
}

void put_port(qp_path& path, std::uint32_t port) {
    require(port >= 1 && port <= hw::port_count);
    put(path.port_pkey, qp_path::port, port);
}

void put_pkey_index(qp_path& path, std::uint32_t index) {
    require(index < hw::pkey_table_length);
    put(path.port_pkey, qp_path::pkey_index, index);
}

void put_destination(qp_path& path, const ib_uverbs_qp_dest& to) {
    require(to.port_num == qp_path::port.of(path.port_pkey.value()));
    const bool global = to.is_global != 0;
    require(!global || to.sgid_index < hw::gid_table_length);
    put(path.destination, address_vector::has_grh, global);
    put(path.destination, address_vector::source_path_bits, to.src_path_bits);
    put(path.destination, address_vector::dlid, to.dlid);
    put(path.route, address_vector::gid_index, global ? to.sgid_index : 0);
    put(path.route, address_vector::rate, code_in(verbs_rates, to.static_rate).value_or(0));
    put(path.route, address_vector::hop_limit, global ? to.hop_limit : 0);
    path.service = be32{global ? address_vector::traffic_class(to.traffic_class) |
                                     address_vector::flow_label(to.flow_label)
                               : 0};
    put_whole(path.service, address_vector::service_level, to.sl);
    path.dgid = global ? std::bit_cast<ib::gid>(to.dgid) : ib::gid{};
}

void put_paths(qp_context& context, const ib_uverbs_modify_qp& command) {
    const auto has = [&command](ibv_qp_attr_mask bit) { return (command.attr_mask & bit) != 0; };
    qp_path& path = context.primary;
    if (asks_for_migration(context, command)) {
        take_alternate_path(context);
    }
    if (has(IBV_QP_PORT)) {
        put_port(path, command.port_num);
    }
    if (has(IBV_QP_PKEY_INDEX)) {
        put_pkey_index(path, command.pkey_index);
    }
    if (has(IBV_QP_AV)) {
        put_destination(path, command.dest);
    }
    if (has(IBV_QP_TIMEOUT)) {
        put_whole(path.route, qp_path::ack_timeout, command.timeout);
    }
    if (has(IBV_QP_RNR_RETRY)) {
        put_whole(path.destination, qp_path::rnr_retries, command.rnr_retry);
        put(context.alternate.destination, qp_path::rnr_retries, command.rnr_retry);
    }
    if (has(IBV_QP_ALT_PATH)) {
        put_port(context.alternate, command.alt_port_num);
        put_pkey_index(context.alternate, command.alt_pkey_index);
        put_destination(context.alternate, command.alt_dest);
        put_whole(context.alternate.route, qp_path::ack_timeout, command.alt_timeout);
    }
    if (has(IBV_QP_PATH_MIG_STATE)) {
        const std::optional<std::uint32_t> code = code_in(verbs_migrations, command.path_mig_state);
        require(code.has_value());
        put(context.flags, qp_context::migration,
            static_cast<hw::migration_state>(code.value_or(0)));
    }
    // A card waits to hear that its peer is ready too. Moving to an unready peer fails no worse
    // than staying on a dead path, so this one does not.
    if (qp_context::migration.of(context.flags.value()) == hw::migration_state::rearm &&
        qp_path::port.of(context.alternate.port_pkey.value()) != 0) {
        put(context.flags, qp_context::migration, hw::migration_state::armed);
    }
}

void put_transport(const qp_setup& setup, qp_attributes& next, const ib_uverbs_modify_qp& command) {
    const auto has = [&command](ibv_qp_attr_mask bit) { return (command.attr_mask & bit) != 0; };
    qp_context& context = next.context;
    if (has(IBV_QP_PATH_MTU)) {
        require(command.path_mtu >= IBV_MTU_256 && command.path_mtu <= setup.max_mtu);
        put(context.sizes, qp_context::mtu, command.path_mtu);
        put(context.sizes, qp_context::log_max_message, log_ceiling(hw::max_message_bytes));
    }
    if (has(IBV_QP_DEST_QPN)) {
        put_whole(context.remote_qpn, hw::field<23, 0>{}, command.dest_qp_num);
    }
    if (has(IBV_QP_QKEY)) {
        context.qkey = be32{command.qkey};
    }
    // Programs pass unmasked random numbers as PSNs, and Linux lets them.
    if (has(IBV_QP_SQ_PSN)) {
        put(context.next_send_psn, qp_context::psn, command.sq_psn);
    }
    if (has(IBV_QP_RQ_PSN)) {
        put(context.next_receive, qp_context::psn, command.rq_psn);
    }
    if (has(IBV_QP_MIN_RNR_TIMER)) {
        put_whole(context.next_receive, qp_context::rnr_timer, command.min_rnr_timer);
    }
    if (has(IBV_QP_RETRY_CNT)) {
        put_whole(context.requester, qp_context::retries, command.retry_cnt);
    }
    if (has(IBV_QP_MAX_QP_RD_ATOMIC)) {
        require(command.max_rd_atomic <= hw::max_initiator_reads);
        put(context.requester, qp_context::log_reads, log_ceiling(command.max_rd_atomic));
    }
    if (has(IBV_QP_MAX_DEST_RD_ATOMIC)) {
        require(command.max_dest_rd_atomic <= hw::max_responder_reads);
        next.rights.reads = command.max_dest_rd_atomic;
        put(context.responder, qp_context::log_reads, log_ceiling(next.rights.reads));
    }
    if (has(IBV_QP_ACCESS_FLAGS)) {
        next.rights.access_flags = command.qp_access_flags;
    }
    const auto allows = [&next](ibv_access_flags right) {
        return (next.rights.access_flags & right) != 0;
    };
    put(context.responder, qp_context::writes, allows(IBV_ACCESS_REMOTE_WRITE));
    put(context.responder, qp_context::reads,
        next.rights.reads != 0 && allows(IBV_ACCESS_REMOTE_READ));
    put(context.responder, qp_context::atomics,
        next.rights.reads != 0 && allows(IBV_ACCESS_REMOTE_ATOMIC));
}

template <typename Field>
std::uint8_t byte_of(be32 word, Field field) {
    return static_cast<std::uint8_t>(field.of(word.value()));
}

ib_uverbs_qp_dest destination_of(const qp_path& path) {
    ib_uverbs_qp_dest to{
        .flow_label = address_vector::flow_label.of(path.service.value()),
        .dlid = static_cast<std::uint16_t>(address_vector::dlid.of(path.destination.value())),
        .sgid_index = byte_of(path.route, address_vector::gid_index),
        .hop_limit = byte_of(path.route, address_vector::hop_limit),
        .traffic_class = byte_of(path.service, address_vector::traffic_class),
        .sl = byte_of(path.service, address_vector::service_level),
        .src_path_bits = byte_of(path.destination, address_vector::source_path_bits),
        .static_rate = static_cast<std::uint8_t>(
            verbs_rates[byte_of(path.route, address_vector::rate) % verbs_rates.size()]),
        .is_global = byte_of(path.destination, address_vector::has_grh),
        .port_num = byte_of(path.port_pkey, qp_path::port)};
    std::memcpy(to.dgid, path.dgid.data(), sizeof(to.dgid));
    return to.port_num != 0 ? to : ib_uverbs_qp_dest{};
}

} // namespace

ibv_qp_state verbs_state(hw::qp_state state) {
    return verbs_states[static_cast<std::size_t>(state) % verbs_states.size()];
}

bool asks_for_migration(const qp_context& context, const ib_uverbs_modify_qp& command) {
    return (command.attr_mask & IBV_QP_PATH_MIG_STATE) != 0 &&
           command.path_mig_state == IBV_MIG_MIGRATED && hca::is_armed(context);
}

void take_alternate_path(qp_context& context) {
    // The RNR retry count is the QP's, although each path holds it.
    const be32 kept{context.alternate.destination.value() & decltype(qp_path::rnr_retries)::mask};
    context.primary = std::exchange(context.alternate, {.destination = kept});
    put(context.flags, qp_context::migration, hw::migration_state::migrated);
}

qp_attributes modified(const qp_setup& setup, qp_attributes current,
                       const ib_uverbs_modify_qp& command) {
    const hw::qp_state state = qp_context::state.of(current.context.flags.value());
    const std::uint32_t mask = command.attr_mask & ~IBV_QP_STATE;
    const ibv_qp_state from = verbs_state(state);
    require((command.attr_mask & IBV_QP_STATE) == 0 || command.qp_state <= IBV_QPS_ERR);
    const ibv_qp_state to =
        mask != command.attr_mask ? static_cast<ibv_qp_state>(command.qp_state) : from;
    require((mask & IBV_QP_CUR_STATE) == 0 || command.cur_qp_state == from);

    const std::optional<masks> attributes = attributes_of(from, to, setup.service);
    const auto [required, optional] = attributes.value_or(masks{});
    require(attributes && (mask & required) == required && (mask & ~(required | optional)) == 0);
    if (to == IBV_QPS_RESET) {
        return {};
    }
    // Nothing but an error ends the draining of a send queue early.
    require(state != hw::qp_state::draining || to == IBV_QPS_ERR);

    qp_attributes next =
        from == IBV_QPS_RESET ? qp_attributes{initial_context(setup), {}} : current;
    put_paths(next.context, command);
    put_transport(setup, next, command);
    put(next.context.flags, qp_context::state,
        from == IBV_QPS_RTS && to == IBV_QPS_SQD
            ? hw::qp_state::draining
            : static_cast<hw::qp_state>(code_in(verbs_states, to).value_or(0)));
    return next;
}

ib_uverbs_query_qp_resp decoded(const qp_setup& setup, const qp_attributes& current) {
    const qp_context& context = current.context;
    const hw::qp_state state = qp_context::state.of(context.flags.value());
    const auto state_number = static_cast<std::uint8_t>(verbs_state(state));
    const bool is_reset = state == hw::qp_state::reset;
    const auto reads_in = [](be32 word) {
        return static_cast<std::uint8_t>(1U << byte_of(word, qp_context::log_reads));
    };
    return {.dest = destination_of(context.primary),
            .alt_dest = destination_of(context.alternate),
            .max_send_wr = setup.shape.sq.depth,
            .max_recv_wr = setup.shape.rq.depth,
            .max_send_sge = setup.shape.sq.sges,
            .max_recv_sge = setup.shape.rq.sges,
            .max_inline_data = setup.shape.inline_bytes,
            .qkey = context.qkey.value(),
            .rq_psn = qp_context::psn.of(context.next_receive.value()),
            .sq_psn = qp_context::psn.of(context.next_send_psn.value()),
            .dest_qp_num = context.remote_qpn.value(),
            .qp_access_flags = current.rights.access_flags,
            .pkey_index = byte_of(context.primary.port_pkey, qp_path::pkey_index),
            .alt_pkey_index = byte_of(context.alternate.port_pkey, qp_path::pkey_index),
            .qp_state = state_number,
            .cur_qp_state = state_number,
            .path_mtu = byte_of(context.sizes, qp_context::mtu),
            .path_mig_state = static_cast<std::uint8_t>(
                is_reset ? IBV_MIG_MIGRATED
                         : verbs_migrations[byte_of(context.flags, qp_context::migration)]),
            .sq_draining = static_cast<std::uint8_t>(state == hw::qp_state::draining),
            .max_rd_atomic = is_reset ? std::uint8_t{0} : reads_in(context.requester),
            .max_dest_rd_atomic =
                current.rights.reads == 0 ? std::uint8_t{0} : reads_in(context.responder),
            .min_rnr_timer = byte_of(context.next_receive, qp_context::rnr_timer),
            .port_num = byte_of(context.primary.port_pkey, qp_path::port),
            .timeout = byte_of(context.primary.route, qp_path::ack_timeout),
            .retry_cnt = byte_of(context.requester, qp_context::retries),
            .rnr_retry = byte_of(context.primary.destination, qp_path::rnr_retries),
            .alt_port_num = byte_of(context.alternate.port_pkey, qp_path::port),
            .alt_timeout = byte_of(context.alternate.route, qp_path::ack_timeout),
            .sq_sig_all = static_cast<std::uint8_t>(setup.signals_all)};
}

} // namespace uhca::driver
