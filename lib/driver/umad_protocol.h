// Between the two halves of an open /dev/infiniband/umadN.
//
// MADs travel on a socket pair of the file's own, unanswered, so that a program can have many under
// way. The file's pipe holds a token for each one that the daemon has put on that channel.
#pragma once

#include "driver/protocol.h"
#include "ib/mad.h"
#include "os/sheet.h"

#include <rdma/ib_user_mad.h>

namespace uhca::driver::umad {

inline constexpr std::uint32_t max_agents = 32;

enum class operation : std::uint32_t {
    attach,       // carries the daemon's end of the channel; gets the pipe's write end
    enable_pkey,  // all later headers have a P_Key index
    register_one, // an ib_user_mad_reg_req2 made from the first form; the reply is `registered`
    register_two, // the same, and enables the P_Key index if that is still possible
    unregister,   // an agent's id
    send,         // a parcel, where the writer must learn whether it is acceptable
};

struct registered {
    std::uint32_t agent;
    bool has_pkey_index;
};

// A message in transit: its header, in the long form, and then its bytes, unless a sheet has them.
struct parcel {
    static constexpr std::size_t longest_inline = os::max_message_bytes - 128;

    std::vector<std::byte> bytes;
    os::unique_fd sheet;

    // After anything that `bytes` holds already.
    void pack(const ib_user_mad_hdr& header, std::span<const std::byte> message) {
        bytes.reserve(bytes.size() + sizeof(header) + std::min(message.size(), longest_inline));
        append(bytes, header);
        if (message.size() <= longest_inline) {
            append_bytes(bytes, message);
        } else {
            sheet = os::make_sheet({reinterpret_cast<const char*>(message.data()), message.size()});
        }
    }

    [[nodiscard]] std::vector<int> files() const {
        return sheet ? std::vector{sheet.get()} : std::vector<int>{};
    }
};

[[nodiscard]] inline ib::const_mad_bytes as_mad_bytes(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

} // namespace uhca::driver::umad
