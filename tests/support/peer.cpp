#include "support/peer.h"

#include "os/names.h"

#include <csignal>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

namespace uhca::test {
namespace {

// Tells the parent of each failure as it happens, since the child may never get to exit.
class failure_reporter : public testing::EmptyTestEventListener {
public:
    explicit failure_reporter(int counter) : _counter(counter) {}

    void OnTestPartResult(const testing::TestPartResult& result) override {
        if (result.failed()) {
            eventfd_write(_counter, 1);
        }
    }

private:
    int _counter;
};

[[noreturn]] void be_child(const peer::body& run, const channel& parent, int failures) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    failure_reporter reporter{failures};
    testing::UnitTest::GetInstance()->listeners().Append(&reporter);
    try {
        run(parent);
    } catch (const std::exception& error) {
        ADD_FAILURE() << "the peer threw: " << error.what();
    }
    std::ignore = std::fflush(nullptr);
    _exit(0);
}

} // namespace

void channel::send_bytes(std::span<const std::byte> bytes) const {
    while (!bytes.empty()) {
        bytes = bytes.subspan(os::checked(
            TEMP_FAILURE_RETRY(::send(_socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL)),
            "send to the other process"));
    }
}

void channel::receive_bytes(std::span<std::byte> bytes, clock::duration limit) const {
    while (!bytes.empty()) {
        if (!wait_readable(_socket.get(), limit)) {
            throw std::runtime_error("the other process sent nothing in time");
        }
        const long size =
            os::checked(TEMP_FAILURE_RETRY(recv(_socket.get(), bytes.data(), bytes.size(), 0)),
                        "receive from the other process");
        if (size == 0) {
            throw std::runtime_error("the other process has gone");
        }
        bytes = bytes.subspan(size);
    }
}

std::array<channel, 2> channel_pair() {
    std::array<int, 2> ends{};
    os::checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    std::array pair{channel{os::unique_fd{ends[0]}}, channel{os::unique_fd{ends[1]}}};
    const timeval send_limit{.tv_sec = patience.count()};
    for (const int end : ends) {
        os::checked(setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &send_limit, sizeof(send_limit)),
                    "setsockopt");
    }
    return pair;
}

struct peer::forked {
    pid_t pid;
    channel link;
    os::unique_fd failures;
};

peer::forked peer::start(const body& run, const std::string& host) {
    auto [ours, theirs] = channel_pair();
    os::unique_fd failures{os::checked(eventfd(0, EFD_CLOEXEC), "eventfd")};

    std::ignore = std::fflush(nullptr); // or the child would print the same again
    const pid_t pid = os::checked(fork(), "fork");
    if (pid == 0) {
        ours = channel{{}};
        if (!host.empty()) {
            setenv(names::host_variable, host.c_str(), 1);
        }
        be_child(run, theirs, failures.get());
    }
    return {pid, std::move(ours), std::move(failures)};
}

peer::peer(const body& run, const std::string& host) : peer(start(run, host)) {}

peer::peer(forked child)
    : channel(std::move(child.link)), child_process(child.pid),
      _failures(std::move(child.failures)) {}

peer::~peer() {
    kill();
    EXPECT_FALSE(wait_readable(_failures.get(), {})) << "the peer failed, as printed above";
}

void peer::join(clock::duration limit) {
    EXPECT_EQ(wait(limit), 0) << "the peer's exit status";
}

} // namespace uhca::test
