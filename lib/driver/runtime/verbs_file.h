// An open /dev/infiniband/uverbs0, in the program. It passes commands on to the daemon, together
// with what only the caller can find out: where its memory lies, and what its descriptors are.
#pragma once

#include "driver/runtime/device_file.h"
#include "driver/runtime/session.h"
#include "hw/model_link.h"

#include <rdma/ib_user_verbs.h>

namespace uhca::hw {

// What each doorbell and hook needs.
struct model_context {
    driver::session& membership;
    hca::device& engine;
    hca::host& host;
};

} // namespace uhca::hw

namespace uhca::driver {

// In a forked child it refuses everything with EACCES: the context is still the parent's.
class verbs_file final : public device_file {
public:
    verbs_file(session& membership, requests::opened_device opened);

    write_result write(std::span<const std::byte> command, bool has_token) override;
    bool control(unsigned long request, void* argument) override;
    void* map(std::size_t length, off_t offset) override;
    [[nodiscard]] bool close() override;

private:
    struct registration {
        os::range bytes;
        std::uint32_t access_flags;
    };
    using response = answer<requests::nothing>;

    void refuse_if_inherited() const;
    void link(hw::model_link& provider);
    void write_extended(ib_uverbs_cmd_hdr header, reader in);
    [[nodiscard]] response run_extended(std::uint32_t number, reader core,
                                        std::span<const std::byte> driver_data);
    [[nodiscard]] response run(requests::command request, std::span<const std::byte> body);
    [[nodiscard]] response register_memory(requests::command request,
                                           std::span<const std::byte> body, registration wanted,
                                           std::optional<std::uint32_t> handle);
    [[nodiscard]] registration after_change(const ib_uverbs_rereg_mr& change);
    void share_queue(requests::command& request, std::uint32_t lkey,
                     std::initializer_list<std::uint64_t> record_pages);
    [[nodiscard]] memory::region_name name(std::uint32_t key) const {
        return name_of(_model.host.id, key);
    }

    hw::model_context _model;
    context_id _context;
    bool _rings_directly = false;
    std::mutex _changing;
    std::map<std::uint32_t, registration> _registrations;
};

} // namespace uhca::driver
