// A card and its kernel driver, as a provider sees them. It answers commands and records doorbells
// but executes nothing, so a test sees exactly what a provider wrote, and writes the CQEs itself.
// It refuses the model's link, so our provider runs its code for real cards.
#pragma once

#include "hw/cqe.h"
#include "hw/doorbell.h"
#include "hw/queue_shape.h"
#include "os/file.h"
#include "support/verbs.h"

#include <functional>
#include <map>
#include <rdma/ib_user_verbs.h>

namespace uhca::test {

enum class provider : bool { ours, stock };

struct card_options {
    hw::chip chip = hw::chip::arbel;
    provider driver = provider::ours;
    std::uint16_t vendor = hw::pci_vendor_mellanox;
    std::uint16_t device_id = 0; // 0: the usual one for the chip
    std::uint32_t gids_per_port = hw::gid_table_length;
    std::uint32_t record_pages = 64;
};

struct rung {
    hw::uar_register target;
    std::uint32_t word0;
    std::uint32_t word1;

    bool operator==(const rung&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const rung& doorbell);

// The kernel's side. Its members are what the provider's commands have told it.
class mock_driver {
public:
    struct region {
        std::span<std::byte> bytes;
        std::uint64_t iova;
        std::uint32_t access;
        std::uint32_t pd;
    };

    struct record {
        std::uint32_t index;
        const hw::doorbell_record* words; // null on Tavor
    };

    struct ring {
        std::byte* buffer;
        hw::queue_shape shape;
        record counter;

        [[nodiscard]] std::uint32_t address(std::uint32_t slot) const {
            return shape.offset + slot * shape.stride;
        }
        template <typename Segment = hw::next_segment>
        [[nodiscard]] Segment& at(std::uint32_t slot, std::uint32_t units = 0) const {
            return *reinterpret_cast<Segment*>(buffer + address(slot) + units * hw::wqe_unit);
        }
    };

    struct qp {
        ring sq;
        ring rq;
        ibv_qp_state state = IBV_QPS_RESET;
        std::uint8_t port = 0;
    };

    struct cq {
        std::span<hw::cqe> entries;
        record consumer;
        record arm;
        std::uint64_t user_handle;
        std::uint32_t produced = 0;
    };

    // Becomes the only device that libibverbs finds. Contexts on earlier ones keep working.
    explicit mock_driver(const card_options& options);
    ~mock_driver();
    mock_driver(const mock_driver&) = delete;
    mock_driver& operator=(const mock_driver&) = delete;

    void complete(const ibv_cq* queue, const hw::cqe& entry);
    // Makes ibv_get_cq_event return this CQ.
    void raise_completion_event(const ibv_cq* queue) const;
    void raise_async_event(ibv_event_type type, const void* object) const;

    // Returns 0 or an errno value.
    [[nodiscard]] int execute(std::span<const std::byte> command);

    const card_options card;
    int command_fd = -1;

    // By handle, which is also the object's key or number.
    std::map<std::uint32_t, region> regions;
    std::map<std::uint32_t, cq> cqs;
    std::map<std::uint32_t, ring> srqs;
    std::map<std::uint32_t, qp> qps;

    std::vector<rung> doorbells;
    std::function<void(const rung&)> on_doorbell; // instead of recording it
    std::map<std::uint32_t, int> refusals;        // an errno value for an IB_USER_VERBS_CMD_

private:
    class exchange;
    void describe_device(exchange& call) const;
    void register_region(exchange& call);
    void create_cq(exchange& call);
    void resize_cq(exchange& call);
    void create_srq(exchange& call);
    void create_qp(exchange& call);
    void modify_qp(exchange& call);
    [[nodiscard]] std::uint32_t new_number();
    [[nodiscard]] std::span<hw::cqe> cq_ring(std::uint32_t lkey, std::uint32_t capacity) const;
    [[nodiscard]] record find_record(std::uint64_t page, std::uint32_t index);

    std::uint32_t _objects = 0;
    std::map<std::uint32_t, std::uint64_t> _record_pages;
    os::unique_fd _completion_events;
    os::unique_fd _async_events;
};

// A mock card, opened.
struct mock_card : mock_driver {
    explicit mock_card(const card_options& options) : mock_driver(options) {}

    device hca;
};

// CQEs as the card would write them.
[[nodiscard]] hw::cqe send_cqe(std::uint32_t qpn, std::uint32_t wqe_address,
                               hw::opcode opcode = hw::opcode::send);
[[nodiscard]] hw::cqe receive_cqe(std::uint32_t qpn, std::uint32_t wqe_address,
                                  hw::last_packet kind = hw::last_packet::send_only);
[[nodiscard]] hw::cqe failed(hw::cqe entry, hw::syndrome error, std::uint32_t doorbell_count = 0);

} // namespace uhca::test
