// Debian's OpenSM, on this test's fabric.
#pragma once

#include "support/scratch_folder.h"
#include "support/text.h"

namespace uhca::test {

struct opensm_options {
    arguments words{};
    std::string host{};       // added if need be; empty means the caller's
    std::string partitions{}; // the text of a partition file
    arguments launcher{};     // goes before "uhca run", as {"env", "UHCA_FABRIC=..."} would
};

// It is killed when this is destroyed. As a standby it gives its master about half a second.
class opensm {
public:
    explicit opensm(const opensm_options& options = {});

    [[nodiscard]] child_process& process() { return _running.process(); }
    // Its log so far.
    [[nodiscard]] std::string log() const { return _running.out() + _running.err(); }
    // Waits until that many lines of the log have these words.
    [[nodiscard]] verdict logs(const std::string& words, std::size_t times = 1);
    // Waits until that many sweeps have configured the subnet.
    [[nodiscard]] verdict brings_subnet_up(std::size_t times = 1) {
        return logs("SUBNET UP", times);
    }

private:
    scratch_folder _files;
    command _running;
};

} // namespace uhca::test
