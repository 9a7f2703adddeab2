#include "cm/identifier.h"
#include "subnet/sa_client.h"

namespace uhca::cm {
namespace {

using ib::sa::member_record;

event join_event(const member_record& group, std::uint8_t port) {
    const path way{.remote_lid = member_record::mlid.of(group),
                   .remote_gid = member_record::mgid.of(group),
                   .flow_label = member_record::flow_label.of(group),
                   .rate = static_cast<std::uint8_t>(member_record::rate.of(group)),
                   .traffic_class = member_record::traffic_class.of(group),
                   .hop_limit = member_record::hop_limit.of(group),
                   .service_level = member_record::service_level.of(group),
                   .is_subnet_local = false};
    event made = make_event(event_type::multicast_join);
    made.param.ud = {ib::multicast_qpn, member_record::qkey.of(group), address_of({way, port})};
    return made;
}

} // namespace

// IP groups map as in RFC 4391, section 4. The zero GID lets the SA choose one.
ib::gid identifier::group_gid(const socket_address& group, std::uint16_t pkey) const {
    if (group.address.is_any()) {
        return {};
    }
    const ib::gid given = group.gid();
    const bool was_chosen_by_sa = (given[0].value() & 0xfff0'ffff) == 0xff10'a01b;
    if (group.is_ib() || was_chosen_by_sa) {
        return given;
    }
    // The UDP port space has a signature of its own, as its Q_Key differs from IPoIB's.
    const std::uint32_t signature = _space == port_space::udp ? 0x01 : 0x1b;
    const std::uint32_t partition = std::uint32_t{pkey} << 16;
    if (group.address.is_v4()) {
        return {hw::be32{0xff12'4000 | signature}, hw::be32{partition}, hw::be32{0},
                hw::be32{given[3].value() & 0x0fff'ffff}};
    }
    return {hw::be32{0xff12'6000 | signature}, hw::be32{partition | (given[1].value() & 0xffff)},
            given[2], given[3]};
}

station::ticket identifier::join(const socket_address& group, bool only_sends,
                                 std::function<void(const event&)> on_outcome) {
    if (!is_datagram() || (_stage != stage::bound && _stage != stage::addressed)) {
        os::fail(EINVAL);
    }
    const attachment& ends = required_attachment();
    subnet::member_query wanted;
    wanted.with(member_record::mgid, group_gid(group, ends.pkey))
        .with(member_record::qkey, qkey())
        .with(member_record::join_state,
              only_sends ? ib::sa::join::send_only_full_member : ib::sa::join::full_member);
    // Each new manager is asked again, which the program hears of only if the outcome differs.
    const auto last = std::make_shared<std::optional<std::pair<int, ib::lid>>>();
    return _host.fabric.sa.join_like_broadcast(
        _host.end_port(ends.port), ends.pkey, wanted,
        [port = ends.port, last, on_outcome = std::move(on_outcome)](int error,
                                                                     const member_record& joined) {
            const std::pair outcome{error, error == 0 ? member_record::mlid.of(joined) : ib::lid{}};
            if (std::exchange(*last, outcome) != outcome) {
                on_outcome(error == 0 ? join_event(joined, port)
                                      : make_event(event_type::multicast_error, -error));
            }
        });
}

} // namespace uhca::cm
