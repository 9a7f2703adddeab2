#include "driver/runtime/rdma_cm_file.h"

#include "os/pages.h"

#include <netinet/in.h> // before the kernel's header, which then leaves its types alone

#include <rdma/rdma_user_cm.h>

namespace uhca::driver {
namespace {

// No command or option is nearly as long.
constexpr std::size_t longest_part = 1024;

std::byte* checked_pointer(std::uint64_t address) {
    if (address == 0) {
        os::fail(EFAULT);
    }
    return os::pointer_to(address);
}

// Null for a command that has no response.
std::byte* response_of(std::uint32_t command, reader body) {
    switch (command) {
    case RDMA_USER_CM_CMD_CREATE_ID:
        return checked_pointer(body.take<rdma_ucm_create_id>().response);
    case RDMA_USER_CM_CMD_DESTROY_ID:
    case RDMA_USER_CM_CMD_QUERY_ROUTE:
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:
    case RDMA_USER_CM_CMD_GET_EVENT:
    case RDMA_USER_CM_CMD_JOIN_IP_MCAST:
    case RDMA_USER_CM_CMD_LEAVE_MCAST:
    case RDMA_USER_CM_CMD_MIGRATE_ID:
    case RDMA_USER_CM_CMD_QUERY:
    case RDMA_USER_CM_CMD_JOIN_MCAST:
        return checked_pointer(body.take<std::uint64_t>());
    default:
        return nullptr;
    }
}

void append_referents(std::vector<std::byte>& request, std::uint32_t command, reader body) {
    if (command == RDMA_USER_CM_CMD_SET_OPTION) {
        const auto option = body.take<rdma_ucm_set_option>();
        if (option.optlen > longest_part) {
            os::fail(EINVAL);
        }
        append_bytes(request, {checked_pointer(option.optval), option.optlen});
    } else if (command == RDMA_USER_CM_CMD_MIGRATE_ID) {
        const auto from = static_cast<int>(body.take<rdma_ucm_migrate_id>().fd);
        append(request, file_id{os::pipe_inode(from)});
    }
}

} // namespace

write_result rdma_cm_file::write(std::span<const std::byte> bytes, bool has_token) {
    reader in{bytes};
    const auto header = in.take<rdma_ucm_cmd_hdr>();
    if (header.in > std::min(in.rest().size(), longest_part)) {
        os::fail(EINVAL);
    }
    const reader body{in.rest().first(header.in)};
    std::byte* response = response_of(header.cmd, body);
    const bool wants_event = header.cmd == RDMA_USER_CM_CMD_GET_EVENT;
    if (wants_event && !has_token) {
        return write_result::needs_token;
    }

    std::vector<std::byte> request;
    append_bytes(request, bytes.first(sizeof(header) + header.in));
    append_referents(request, header.cmd, body);
    const std::vector<std::byte> result = ask(request).tail;
    if (wants_event && result.empty()) { // withdrawn meanwhile, or taken by another thread
        return write_result::needs_token;
    }
    if (response != nullptr) {
        std::copy_n(result.begin(), std::min<std::size_t>(result.size(), header.out), response);
    }
    return write_result::done;
}

} // namespace uhca::driver
