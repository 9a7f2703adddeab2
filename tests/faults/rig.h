// Two QPs of one process, on the two ports of its host, and ways to see what the fabric made of
// their traffic.
#pragma once

#include "support/settings.h"
#include "support/text.h"

#include <algorithm>
#include <fmt/core.h>

namespace uhca::test {

using namespace std::chrono_literals;

[[nodiscard]] inline std::vector<std::string> lines_of(const std::string& text) {
    std::vector<std::string> lines;
    std::istringstream stream{text};
    for (std::string line; std::getline(stream, line);) {
        lines.push_back(line);
    }
    return lines;
}

[[nodiscard]] inline std::string hex(std::uint64_t number) {
    return fmt::format("{:#x}", number);
}

// As the event log names a QP.
[[nodiscard]] inline std::string name_of(const queue_pair& qp) {
    return "QP " + hex(qp.number()) + " ";
}

// How often the log has said all of this in one line.
[[nodiscard]] inline std::uint64_t times_logged(const arguments& parts) {
    std::uint64_t total = 0;
    for (const std::string& line : lines_of(run_uhca({"events"}))) {
        if (std::ranges::all_of(parts, [&](const auto& part) { return contains(line, part); })) {
            total += line.ends_with(" times)") ? std::stoull(line.substr(line.rfind('(') + 1)) : 1;
        }
    }
    return total;
}

[[nodiscard]] inline verdict logs(const arguments& parts) {
    if (wait_until([&] { return times_logged(parts) != 0; })) {
        return testing::AssertionSuccess();
    }
    const std::string log = run_uhca({"events"});
    return testing::AssertionFailure()
           << "the log ends:\n"
           << log.substr(log.size() - std::min<std::size_t>(log.size(), 1500));
}

[[nodiscard]] inline outcome uhca(const arguments& words) {
    return run(arguments{uhca_binary()} + words);
}

// Returns its number.
inline std::string add_fault(const arguments& words) {
    return lines_of(run_uhca(arguments{"fault", "add"} + words)).at(0);
}

class two_ports : public testing::Test {
public:
    ~two_ports() override { run_uhca({"fault", "clear"}); }

protected:
    // Gives both ends new QPs, and takes the receiver's as far as `last`.
    void link(ibv_qp_type type, link_options ours = {}, link_options theirs = {},
              ibv_qp_state last = IBV_QPS_RTS) {
        renew(type);
        theirs.port = 2;
        sender.qp.connect(receiver.qp.address(2), ours);
        receiver.qp.connect(sender.qp.address(), theirs, last);
    }

    void renew(ibv_qp_type type) {
        for (endpoint* end : {&sender, &receiver}) {
            endpoint fresh{hca, {.type = type}};
            std::swap(*end, fresh);
        }
    }

    [[nodiscard]] request to_receiver(ibv_wr_opcode opcode, std::size_t length = 8) const {
        request work{.opcode = opcode,
                     .pieces = {sender.memory.piece(0, length)},
                     .remote = receiver.memory.remote()};
        if (sender.qp.get()->qp_type == IBV_QPT_UD) {
            work.to = {second_port.get(), receiver.qp.number()};
        }
        return work;
    }

    [[nodiscard]] verdict ends_in(const request& work, ibv_wc_status status) const {
        sender.qp.post(work);
        return completes(sender.cq, status);
    }

    // Writes so many bytes, and checks them.
    [[nodiscard]] verdict carries(std::size_t length, std::uint64_t seed = 1) const {
        fill(sender.memory.bytes(0, length), seed);
        const verdict done = ends_in(to_receiver(IBV_WR_RDMA_WRITE, length), IBV_WC_SUCCESS);
        return done ? holds_pattern(receiver.memory.bytes(0, length), seed) : done;
    }

    device hca;
    owned<ibv_ah> second_port = hca.address_handle(hca.lid(2));
    endpoint sender{hca};
    endpoint receiver{hca};
};

} // namespace uhca::test
