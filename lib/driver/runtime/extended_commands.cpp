// The extended commands that the model has. Each is a plain one with a little more, and runs as
// that. libibverbs falls back on the plain commands wherever EOPNOTSUPP leaves it a way.

#include "driver/runtime/verbs_file.h"

#include <infiniband/verbs.h>

namespace uhca::driver {

void verbs_file::write_extended(ib_uverbs_cmd_hdr header, reader in) {
    constexpr std::size_t word = 8;
    const auto extension = in.take<ib_uverbs_ex_cmd_hdr>();
    const std::size_t core_bytes = header.in_words * word;
    if (core_bytes + extension.provider_in_words * word != in.rest().size()) {
        os::fail(EINVAL);
    }
    if (header.out_words != 0 && extension.response == 0) {
        os::fail(EFAULT);
    }
    response result =
        run_extended(header.command & IB_USER_VERBS_CMD_COMMAND_MASK,
                     reader{in.rest().first(core_bytes)}, in.rest().subspan(core_bytes));

    // Both responses are the plain one, an empty mask, and their length so far.
    const std::size_t length = result.tail.size() + 2 * sizeof(std::uint32_t);
    append(result.tail, std::array{0U, static_cast<std::uint32_t>(length)});
    result.tail.resize(header.out_words * word);
    std::ranges::copy(result.tail, os::pointer_to(extension.response));
}

verbs_file::response verbs_file::run_extended(std::uint32_t number, reader core,
                                              std::span<const std::byte> driver_data) {
    std::vector<std::byte> plain;
    append(plain, std::uint64_t{}); // in place of the response's address
    if (number == IB_USER_VERBS_EX_CMD_QUERY_DEVICE) {
        return run({{}, _context, IB_USER_VERBS_CMD_QUERY_DEVICE}, plain);
    }
    if (number != IB_USER_VERBS_EX_CMD_CREATE_QP) {
        os::fail(EOPNOTSUPP);
    }
    const auto wanted = core.take<ib_uverbs_ex_create_qp>();
    if (wanted.comp_mask != 0 || (wanted.create_flags & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) != 0) {
        os::fail(EOPNOTSUPP);
    }
    append_bytes(
        plain,
        std::as_bytes(std::span{&wanted, 1}).first(offsetof(ib_uverbs_ex_create_qp, comp_mask)));
    append_bytes(plain, driver_data);
    requests::command request{{}, _context, IB_USER_VERBS_CMD_CREATE_QP};
    request.blocks_own_multicast = wanted.create_flags != 0;
    return run(request, plain);
}

} // namespace uhca::driver
