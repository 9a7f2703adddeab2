#pragma once

#include "ib/mad.h"

#include <optional>

namespace uhca::subnet {

// One MAD, with what its packet's headers would say.
struct management_datagram {
    ib::mad mad{};
    ib::lid dlid{};
    ib::lid slid{}; // to send: only the path bits count
    std::uint32_t source_qpn = 0;
    std::uint32_t destination_qpn = 0;
    std::uint32_t qkey = 0;
    std::uint16_t pkey = ib::default_pkey;
    std::uint16_t pkey_index = 0; // on arrival: the receiving port's entry that matched
    std::uint8_t service_level = 0;
    std::optional<ib::global_route_header> grh{};

    // With the QPNs and the Q_Key that the MAD's class asks for.
    [[nodiscard]] static management_datagram to(ib::lid dlid, const ib::mad& mad) {
        const std::uint32_t qpn = ib::qpn_of(mad.management_class());
        return {.mad = mad,
                .dlid = dlid,
                .source_qpn = qpn,
                .destination_qpn = qpn,
                .qkey = qpn == ib::general_services_qpn ? ib::general_services_qkey : 0};
    }

    // Addressed to the sender of this one, which has arrived.
    [[nodiscard]] management_datagram reply(const ib::mad& answer) const {
        management_datagram back = *this;
        back.mad = answer;
        std::swap(back.dlid, back.slid);
        std::swap(back.source_qpn, back.destination_qpn);
        if (back.grh) {
            std::swap(back.grh->source, back.grh->destination);
        }
        return back;
    }
};

} // namespace uhca::subnet
