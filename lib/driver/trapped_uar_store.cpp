#include "driver/trapped_uar_store.h"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <cstring>

namespace uhca::driver {

namespace {

enum class source : std::uint8_t { integer, swapped_integer, immediate, vector_low, vector_high };

// What selects an instruction, whether it is spelt with legacy prefixes or with VEX.
struct operation {
    std::uint8_t prefix; // 0, 0x66, 0xf2 or 0xf3
    std::uint8_t map;    // 0, then 1 after 0f and 2 after 0f 38
    std::uint8_t opcode;

    bool operator==(const operation&) const = default;
};

struct store_form {
    operation selector;
    bool needs_wide; // without REX.W it stores 32 bits
    source from;
};

constexpr std::array<store_form, 11> store_forms{{
    {{0x00, 0, 0x89}, true, source::integer},         // mov
    {{0x00, 0, 0xc7}, true, source::immediate},       // mov
    {{0x00, 1, 0xc3}, true, source::integer},         // movnti
    {{0x00, 2, 0xf1}, true, source::swapped_integer}, // movbe
    {{0x66, 1, 0xd6}, false, source::vector_low},     // movq
    {{0x66, 1, 0x7e}, true, source::vector_low},      // movq
    {{0xf2, 1, 0x11}, false, source::vector_low},     // movsd
    {{0x00, 1, 0x13}, false, source::vector_low},     // movlps
    {{0x66, 1, 0x13}, false, source::vector_low},     // movlpd
    {{0x00, 1, 0x17}, false, source::vector_high},    // movhps
    {{0x66, 1, 0x17}, false, source::vector_high},    // movhpd
}};

// In the order of their numbers in an instruction.
constexpr std::array<int, 16> integer_registers{
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};

struct header {
    operation selector;
    bool wide;
    bool upper_register; // the source is one of 8 to 15
};

// These read from `next` and advance it.

header read_vex_header(const std::uint8_t*& next) {
    constexpr std::array<std::uint8_t, 4> implied_prefixes{0x00, 0x66, 0xf3, 0xf2};
    const bool three_bytes = *next++ == 0xc4;
    const std::uint8_t first = *next++;
    const std::uint8_t last = three_bytes ? *next++ : first;
    const auto map = static_cast<std::uint8_t>(three_bytes ? first & 0x1f : 1);
    return {{implied_prefixes[last & 3], map, *next++},
            three_bytes && (last & 0x80) != 0,
            (first & 0x80) == 0};
}

header read_header(const std::uint8_t*& next) {
    // Assemblers pad instructions with these segment prefixes, which do nothing.
    while (*next == 0x2e || *next == 0x3e) {
        ++next;
    }
    if (*next == 0xc4 || *next == 0xc5) {
        return read_vex_header(next);
    }
    header found{};
    if (*next == 0x66 || *next == 0xf2) {
        found.selector.prefix = *next++;
    }
    if ((*next & 0xf0) == 0x40) {
        found.wide = (*next & 8) != 0;
        found.upper_register = (*next & 4) != 0;
        ++next;
    }
    if (*next == 0x0f) {
        found.selector.map = *++next == 0x38 ? 2 : 1;
        next += found.selector.map - 1;
    }
    found.selector.opcode = *next++;
    return found;
}

// The fault has given the address, so the memory operand only needs skipping. Returns the low bits
// of the other operand's register.
unsigned read_operands(const std::uint8_t*& next) {
    const unsigned operands = *next++;
    const unsigned mode = operands >> 6;
    const unsigned base = (operands & 7) == 4 ? *next++ & 7 : operands & 7;
    if (mode == 1) {
        next += 1;
    } else if (mode == 2 || base == 5) {
        next += 4;
    }
    return (operands >> 3) & 7;
}

} // namespace

std::optional<trapped_store> decode_store(const mcontext_t& machine) noexcept {
    const auto* const start = reinterpret_cast<const std::uint8_t*>(machine.gregs[REG_RIP]);
    const std::uint8_t* next = start;
    const header found = read_header(next);
    const auto* const form = std::ranges::find(store_forms, found.selector, &store_form::selector);
    if (form == store_forms.end() || (form->needs_wide && !found.wide)) {
        return std::nullopt;
    }
    const unsigned number = read_operands(next) + (found.upper_register ? 8 : 0);

    auto value = static_cast<std::uint64_t>(machine.gregs[integer_registers[number]]);
    if (form->from == source::swapped_integer) {
        value = __builtin_bswap64(value);
    } else if (form->from == source::immediate) {
        std::int32_t immediate = 0;
        std::memcpy(&immediate, next, sizeof immediate);
        next += sizeof immediate;
        value = static_cast<std::uint64_t>(std::int64_t{immediate});
    } else if (form->from != source::integer) {
        const int first_word = form->from == source::vector_high ? 2 : 0;
        std::memcpy(&value, &machine.fpregs->_xmm[number].element[first_word], sizeof value);
    }
    return trapped_store{value, static_cast<std::uint32_t>(next - start)};
}

} // namespace uhca::driver

#endif
