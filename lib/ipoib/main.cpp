// uhca-ipoib NAME PORT PKEY [ADDRESS...], which `uhca ipoib` runs on a host of the fabric. It is a
// program of its own so that uhca needs no libibverbs.

#include "ipoib/link.h"
#include "os/names.h"
#include "text.h"

#include <csignal>

int main(int argc, char** argv) {
    using namespace uhca;
    try {
        const std::vector<std::string> words{argv, argv + argc};
        const char* folder = std::getenv(names::fabric_variable);
        const char* host = std::getenv(names::host_variable);
        if (words.size() < 4 || folder == nullptr || host == nullptr) {
            throw std::runtime_error("uhca starts this program itself; use 'uhca ipoib'");
        }
        std::signal(SIGPIPE, SIG_IGN);
        os::event_loop loop;
        ipoib::link link{loop,
                         {folder,
                          host,
                          words[1],
                          static_cast<std::uint8_t>(std::stoul(words[2])),
                          static_cast<std::uint16_t>(std::stoul(words[3])),
                          {words.begin() + 4, words.end()}}};
        loop.run();
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        tool::complain(error.what());
        return EXIT_FAILURE;
    }
}
