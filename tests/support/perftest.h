// Debian's perftest, in a network namespace in which its usual port is free.
#pragma once

#include "support/text.h"

namespace uhca::test {

// Runs the client once the server listens. Both must succeed, and the client must report `figures`.
[[nodiscard]] inline verdict perftest_reports(const arguments& server_words,
                                              const arguments& client_words,
                                              const std::string& figures) {
    command server{server_words};
    const auto listens = [&server] {
        const std::string tables = "/proc/" + std::to_string(server.process().pid()) + "/net/tcp";
        return contains(file_text(tables), ":4853 00000000:0000 0A");
    };
    if (!wait_until([&] { return listens() || !server.process().running(); }) || !listens()) {
        return verdict{false} << "the server does not listen: " << server.out() << server.err();
    }
    const outcome client = run(client_words, 4 * patience);
    if (client.status != 0 || !contains(client.out, figures)) {
        return verdict{false} << client << "\nserver: " << server.out() << server.err();
    }
    return succeeded(server.finish());
}

} // namespace uhca::test
