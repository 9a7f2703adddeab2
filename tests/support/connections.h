// Programs that connect through librdmacm.
#pragma once

#include "support/text.h"

namespace uhca::test {

// The rows of `uhca connections` in this state, or all rows, each as its words: node, port space,
// state, local and remote address, local and remote QPN.
[[nodiscard]] std::vector<arguments> cm_ids(const std::string& state = {});

// A program in the background. Returns once it has added a listener to the fabric, and throws if it
// ends instead.
class cm_server : public command {
public:
    explicit cm_server(const arguments& words) : cm_server(words, cm_ids("listening").size()) {}

private:
    cm_server(const arguments& words, std::size_t listeners_before);
};

} // namespace uhca::test
