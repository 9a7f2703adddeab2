// What posting a send and posting a receive have in common.
#pragma once

#include "hw/wqe.h"

#include <cerrno>
#include <infiniband/verbs.h>

namespace uhca::provider {

// A negative count from the program becomes one that is too large.
template <typename Piece>
[[nodiscard]] bool is_valid_list(const Piece* list, std::size_t count, std::uint32_t limit) {
    return count <= limit && (list != nullptr || count == 0);
}

// Writes a list of at most `limit` entries as data segments. Returns how many, or -1 if the list is
// invalid. To the device a length of 0 means 2 GiB, so empty entries are left out.
[[nodiscard, gnu::always_inline]] inline int write_data_segments(hw::data_segment* segments,
                                                                 const ibv_sge* list,
                                                                 std::size_t count,
                                                                 std::uint32_t limit) {
    if (!is_valid_list(list, count, limit)) [[unlikely]] {
        return -1;
    }
    int written = 0;
    for (std::size_t index = 0; index != count; ++index) {
        const ibv_sge* const entry = &list[index];
        if (entry->length - 1 < hw::max_message_bytes) [[likely]] {
            segments[written++] = {hw::be32{hw::data_segment::length(entry->length)},
                                   hw::be32{entry->lkey}, hw::be64{entry->addr}};
        } else if (entry->length != 0) {
            return -1;
        }
    }
    return written;
}

// Calls `post` for each request of a list until it returns an errno value, and returns that.
template <typename Request, typename Post>
[[nodiscard, gnu::always_inline]] inline int post_each(Request* list, Request** refused,
                                                       Post post) {
    for (Request* request = list; request != nullptr; request = request->next) {
        if (const int error = post(*request); error != 0) [[unlikely]] {
            if (refused != nullptr) {
                *refused = request;
            }
            return error;
        }
    }
    return 0;
}

} // namespace uhca::provider
