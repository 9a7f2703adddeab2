// Doorbells, which are 64-bit stores to the UAR page, and Arbel's doorbell records in host memory.
// Sources: Linux's mthca_doorbell.h and mthca_memfree.c, and MT25218_PRM.h in iPXE.
#pragma once

#include "hw/big_endian.h"
#include "hw/wqe.h"

namespace uhca::hw {

// Byte offsets in the UAR page.
enum class uar_register : std::uint32_t { send = 0x10, receive = 0x18, cq = 0x20 };

// In host order. The UAR takes each word big-endian, word0 at the lower address.
struct doorbell {
    std::uint32_t word0;
    std::uint32_t word1;
};

namespace send_doorbell {
// word0. Tavor has the first WQE's address in the bits of next_segment::address_mask.
inline constexpr field<31, 24> arbel_count{};
inline constexpr field<23, 8> arbel_counter{};
inline constexpr flag<5> fenced{};
inline constexpr field<4, 0, opcode> first_opcode{};
// word1
inline constexpr field<31, 8> qpn{};
inline constexpr field<5, 0> first_units{};

inline constexpr std::uint32_t arbel_batch_limit = 255;
} // namespace send_doorbell

// Tavor only.
namespace receive_doorbell {
// word0, beside the first WQE's address
inline constexpr field<5, 0> first_units{};
// word1
inline constexpr field<31, 8> queue{}; // a QPN or an SRQN
inline constexpr field<7, 0> count{};  // 0 means batch_limit

inline constexpr std::uint32_t batch_limit = 256;
} // namespace receive_doorbell

enum class tavor_cq_command : std::uint8_t { advance = 1, arm_any = 2, arm_solicited = 3 };
enum class arbel_cq_command : std::uint8_t { none = 0, arm_solicited = 1, arm_any = 2 };

namespace cq_doorbell {
// word0. word1 is count - 1 or tavor_arm_parameter on Tavor, and the consumer counter on Arbel.
inline constexpr field<31, 24, tavor_cq_command> tavor_command{};
inline constexpr field<29, 28> arbel_sequence{};
inline constexpr field<26, 24, arbel_cq_command> arbel_command{};
inline constexpr field<23, 0> cqn{};

inline constexpr std::uint32_t tavor_arm_parameter = 0xffffffff;
} // namespace cq_doorbell

enum class record_type : std::uint8_t { free = 0, cq_consumer, cq_arm, sq, rq, srq };

struct alignas(8) doorbell_record {
    be32 counter;
    static constexpr field<15, 0> wqes_posted{};

    be32 identity;
    static constexpr field<31, 8> queue{};
    static constexpr field<7, 5, record_type> type{};
    static constexpr field<4, 3> arm_sequence{};
    static constexpr field<2, 0, arbel_cq_command> arm_command{};
};
static_assert(sizeof(doorbell_record) == 8);

inline constexpr std::uint32_t record_page_bytes = 4096;
inline constexpr std::uint32_t records_per_page = record_page_bytes / sizeof(doorbell_record);

} // namespace uhca::hw
