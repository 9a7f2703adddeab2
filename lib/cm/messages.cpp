// Each message's layout is written once, and walked by either the reader or the writer.

#include "cm/messages.h"

namespace uhca::cm {
namespace {

// A place as the specification's tables give it.
template <unsigned Byte, unsigned Bit, unsigned Width>
constexpr ib::mad_field<(Byte * 8) + Bit, Width, std::uint64_t> at{};
template <unsigned Byte>
constexpr ib::mad_gid_field<Byte * 8> gid_at{};

struct reader {
    ib::const_mad_bytes bytes;

    template <typename Field, typename Value>
    void operator()(Field field, Value& value) const {
        value = static_cast<Value>(field.of(bytes));
    }
    template <std::size_t Size>
    void tail(padded_bytes<Size>& value) const {
        value.assign(bytes.last(Size));
    }
    [[nodiscard]] reader from(std::size_t byte) const { return {bytes.subspan(byte)}; }
};

struct writer {
    ib::mad_bytes bytes;

    template <typename Field, typename Value>
    void operator()(Field field, const Value& value) const {
        field.set(bytes, static_cast<decltype(field.of(bytes))>(value));
    }
    template <std::size_t Size>
    void tail(const padded_bytes<Size>& value) const {
        std::ranges::copy(value, bytes.last(Size).begin());
    }
    [[nodiscard]] writer from(std::size_t byte) const { return {bytes.subspan(byte)}; }
};

void lay_out_ends(auto io, path& way) {
    io(at<0, 0, 16>, way.local_lid);
    io(at<2, 0, 16>, way.remote_lid);
    io(gid_at<4>, way.local_gid);
    io(gid_at<20>, way.remote_gid);
    io(at<36, 0, 20>, way.flow_label);
    io(at<42, 0, 4>, way.service_level);
    io(at<42, 4, 1>, way.is_subnet_local);
    io(at<43, 0, 5>, way.ack_timeout);
}

void lay_out(auto io, request& content) {
    io(at<0, 0, 32>, content.local_id);
    io(at<8, 0, 64>, content.service);
    io(at<16, 0, 64>, content.ca_guid);
    io(at<32, 0, 24>, content.qp.qpn);
    io(at<35, 0, 8>, content.qp.responder_resources);
    io(at<39, 0, 8>, content.qp.initiator_depth);
    io(at<43, 0, 5>, content.remote_response_time);
    io(at<43, 5, 2>, content.transport);
    io(at<43, 7, 1>, content.qp.has_flow_control);
    io(at<44, 0, 24>, content.starting_psn);
    io(at<47, 0, 5>, content.local_response_time);
    io(at<47, 5, 3>, content.retry_count);
    io(at<48, 0, 16>, content.pkey);
    io(at<50, 0, 4>, content.mtu);
    io(at<50, 5, 3>, content.qp.rnr_retry_count);
    io(at<51, 0, 4>, content.cm_retries);
    io(at<51, 4, 1>, content.qp.has_srq);
    for (const auto& [start, way] : {std::pair{52U, &content.primary}, {96U, &content.alternate}}) {
        const auto part = io.from(start);
        lay_out_ends(part, *way);
        part(at<39, 2, 6>, way->rate);
        part(at<40, 0, 8>, way->traffic_class);
        part(at<41, 0, 8>, way->hop_limit);
    }
}

void lay_out(auto io, receipt& content) {
    io(at<8, 0, 2>, content.about);
    io(at<9, 0, 5>, content.service_time);
}

void lay_out(auto io, rejection& content) {
    io(at<8, 0, 2>, content.about);
    io(at<9, 0, 7>, content.information_bytes);
    io(at<10, 0, 16>, content.reason);
    io(at<12, 0, 64>, content.ca_guid);
}

void lay_out(auto io, reply& content) {
    io(at<12, 0, 24>, content.qp.qpn);
    io(at<20, 0, 24>, content.starting_psn);
    io(at<24, 0, 8>, content.qp.responder_resources);
    io(at<25, 0, 8>, content.qp.initiator_depth);
    io(at<26, 0, 5>, content.target_ack_delay);
    io(at<26, 5, 2>, content.failover_refusal);
    io(at<26, 7, 1>, content.qp.has_flow_control);
    io(at<27, 0, 3>, content.qp.rnr_retry_count);
    io(at<27, 3, 1>, content.qp.has_srq);
    io(at<28, 0, 64>, content.ca_guid);
}

void lay_out(auto /*io*/, ready_to_use& /*content*/) {}

void lay_out(auto io, disconnect_request& content) {
    io(at<8, 0, 24>, content.remote_qpn);
}

void lay_out(auto /*io*/, disconnect_reply& /*content*/) {}

void lay_out(auto io, lookup_request& content) {
    io(at<0, 0, 32>, content.request_id);
    io(at<4, 0, 16>, content.pkey);
    io(at<8, 0, 64>, content.service);
}

void lay_out(auto io, lookup_reply& content) {
    io(at<0, 0, 32>, content.request_id);
    io(at<4, 0, 8>, content.status);
    io(at<8, 0, 24>, content.qpn);
    io(at<12, 0, 64>, content.service);
    io(at<20, 0, 32>, content.qkey);
}

void lay_out(auto io, path_request& content) {
    io(at<12, 0, 24>, content.remote_qpn);
    io(at<15, 0, 5>, content.remote_response_time);
    lay_out_ends(io.from(20), content.alternate);
    io(at<59, 0, 8>, content.alternate.traffic_class);
    io(at<60, 0, 8>, content.alternate.hop_limit);
    io(at<61, 2, 6>, content.alternate.rate);
}

void lay_out(auto io, path_reply& content) {
    io(at<9, 0, 8>, content.status);
}

// Most messages start with both ids, and all end with their private data.
void walk(auto io, auto& content) {
    if constexpr (requires { content.remote_id; }) {
        io(at<0, 0, 32>, content.local_id);
        io(at<4, 0, 32>, content.remote_id);
    }
    lay_out(io, content);
    io.tail(content.private_data);
}

template <std::size_t Index = 0>
std::optional<message> decode_from(const ib::mad& packet) {
    if constexpr (Index == std::variant_size_v<message>) {
        return std::nullopt;
    } else {
        using candidate = std::variant_alternative_t<Index, message>;
        if (packet.attribute() != candidate::attribute) {
            return decode_from<Index + 1>(packet);
        }
        candidate content;
        walk(reader{packet.payload()}, content);
        return content;
    }
}

} // namespace

ib::mad encode(message content, std::uint64_t transaction) {
    ib::mad packet =
        ib::make_mad(ib::mad_class::communication, class_version, ib::mad_method::send, {});
    ib::mad_header::transaction.set(packet, transaction);
    std::visit(
        [&packet]<typename Content>(Content& known) {
            ib::mad_header::attribute.set(packet, Content::attribute);
            walk(writer{packet.payload()}, known);
        },
        content);
    return packet;
}

std::optional<message> decode(const ib::mad& packet) {
    if (ib::mad_header::base_version.of(packet) != ib::mad_base_version ||
        packet.management_class() != ib::mad_class::communication ||
        ib::mad_header::class_version.of(packet) != class_version ||
        packet.method() != ib::mad_method::send) {
        return std::nullopt;
    }
    return decode_from(packet);
}

} // namespace uhca::cm
