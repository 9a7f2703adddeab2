#include "driver/kernel/rdma_cm_queries.h"

#include "driver/protocol.h"

namespace uhca::driver {
namespace {

using ib::sa::path_record;

// Without netlink a device has no index, and librdmacm goes by the GUID.
constexpr std::uint32_t no_device_index = ~0U;

std::span<std::byte> room_in(auto& field) {
    return std::as_writable_bytes(std::span{&field, 1});
}

void put_device(auto& response, const cm::identifier& endpoint) {
    response.ibdev_index = no_device_index;
    if (const auto& ends = endpoint.attached()) {
        response.node_guid = htobe64(endpoint.host().guid());
        response.port_num = ends->port;
    }
}

rdma_ucm_query_addr_resp addresses(const cm::identifier& endpoint, const cm::socket_address& source,
                                   const cm::socket_address& destination) {
    rdma_ucm_query_addr_resp response{};
    put_device(response, endpoint);
    if (const auto& ends = endpoint.attached()) {
        response.pkey = htons(ends->pkey);
    }
    response.src_size = source.write_to(room_in(response.src_addr));
    response.dst_size = destination.write_to(room_in(response.dst_addr));
    return response;
}

void append_paths(std::vector<std::byte>& response, const cm::identifier& endpoint,
                  std::size_t room) {
    const std::vector<path_record> paths = endpoint.paths();
    append(response, std::array{static_cast<std::uint32_t>(paths.size()), 0U});
    std::uint32_t role = IB_PATH_GMP | IB_PATH_PRIMARY;
    for (const path_record& record : paths) {
        ib_path_rec_data entry{.flags =
                                   std::exchange(role, IB_PATH_ALTERNATE) | IB_PATH_BIDIRECTIONAL};
        std::memcpy(entry.path_rec, record.data(), sizeof(entry.path_rec));
        if (response.size() + sizeof(entry) <= room) {
            append(response, entry);
        }
    }
}

void put_ends(ib_user_path_rec& path, const ib::gid& from, const ib::gid& to, std::uint16_t pkey) {
    std::memcpy(path.sgid, from.data(), sizeof(path.sgid));
    std::memcpy(path.dgid, to.data(), sizeof(path.dgid));
    path.pkey = htons(pkey);
}

ib_user_path_rec unpacked(const path_record& record) {
    constexpr auto exactly = static_cast<std::uint8_t>(ib::sa::selector::exactly);
    ib_user_path_rec path{.dlid = htons(static_cast<std::uint16_t>(path_record::dlid.of(record))),
                          .slid = htons(static_cast<std::uint16_t>(path_record::slid.of(record))),
                          .flow_label = htonl(path_record::flow_label.of(record)),
                          .reversible = 1,
                          .mtu = path_record::mtu.of(record),
                          .hop_limit = path_record::hop_limit.of(record),
                          .traffic_class = path_record::traffic_class.of(record),
                          .numb_path = 1,
                          .sl = path_record::service_level.of(record),
                          .mtu_selector = exactly,
                          .rate_selector = exactly,
                          .rate = static_cast<std::uint8_t>(path_record::rate.of(record)),
                          .packet_life_time_selector = exactly,
                          .packet_life_time = path_record::lifetime.of(record)};
    put_ends(path, path_record::sgid.of(record), path_record::dgid.of(record),
             path_record::pkey.of(record));
    return path;
}

} // namespace

std::vector<std::byte> query(const cm::identifier& endpoint, std::uint32_t option,
                             std::size_t room) {
    const std::size_t needed = option == RDMA_USER_CM_QUERY_PATH
                                   ? sizeof(rdma_ucm_query_path_resp)
                                   : offsetof(rdma_ucm_query_addr_resp, ibdev_index);
    if (option > RDMA_USER_CM_QUERY_GID || room < needed) {
        os::fail(option > RDMA_USER_CM_QUERY_GID ? ENOSYS : ENOSPC);
    }
    std::vector<std::byte> response;
    if (option == RDMA_USER_CM_QUERY_ADDR) {
        append(response, addresses(endpoint, endpoint.source(), endpoint.destination()));
    } else if (option == RDMA_USER_CM_QUERY_GID) {
        const auto [source, destination] = endpoint.gid_addresses();
        append(response, addresses(endpoint, source, destination));
    } else {
        append_paths(response, endpoint, room);
    }
    return response;
}

rdma_ucm_query_route_resp query_route(const cm::identifier& endpoint) {
    rdma_ucm_query_route_resp response{};
    put_device(response, endpoint);
    endpoint.source().write_to(room_in(response.src_addr));
    endpoint.destination().write_to(room_in(response.dst_addr));
    if (const auto& ends = endpoint.attached()) {
        put_ends(response.ib_route[0], ends->local_gid, ends->remote_gid, ends->pkey);
    }
    for (const path_record& record : endpoint.paths()) {
        response.ib_route[response.num_paths++] = unpacked(record);
    }
    return response;
}

} // namespace uhca::driver
