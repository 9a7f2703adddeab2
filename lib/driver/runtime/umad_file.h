// An open /dev/infiniband/umadN, in the program.
#pragma once

#include "driver/runtime/remote_file.h"
#include "driver/umad_protocol.h"

#include <atomic>

namespace uhca::driver {

class umad_file final : public remote_file {
public:
    umad_file(file_line& line, int fd);

    write_result write(std::span<const std::byte> bytes, bool has_token) override;
    std::size_t read(std::span<std::byte> buffer, std::size_t tokens) override;
    bool control(unsigned long request, void* argument) override;

private:
    [[nodiscard]] std::size_t header_size() const {
        return _has_pkey_index ? sizeof(ib_user_mad_hdr) : sizeof(ib_user_mad_hdr_old);
    }
    [[nodiscard]] bool is_surely_acceptable(const ib_user_mad_hdr& header,
                                            ib::const_mad_bytes message) const;

    [[nodiscard]] std::unique_ptr<os::message> take_message();
    [[nodiscard]] std::size_t copy_out(const os::message& message,
                                       std::span<std::byte> buffer) const;
    void return_tokens(std::size_t count);

    template <typename Argument>
    answer<requests::nothing> ask_for(umad::operation operation, const Argument& argument,
                                      std::span<const int> fds = {});
    [[nodiscard]] std::uint32_t register_agent(umad::operation form,
                                               const ib_user_mad_reg_req2& wanted);

    os::unique_fd _channel;
    os::unique_fd _pipe; // the write end
    std::atomic<bool> _has_pkey_index = false;
    std::atomic<std::uint32_t> _agents = 0; // a bit for each id

    std::mutex _refusing;
    std::atomic<bool> _has_refused = false;
    std::vector<std::unique_ptr<os::message>> _refused; // too long for a read; the next is last
};

} // namespace uhca::driver
