// What programs see when their fabric's daemon ends under them.

#include "faults/rig.h"
#include "support/scratch_folder.h"
#include "support/status.h"

#include <csignal>
#include <filesystem>

namespace uhca::test {
namespace {

// Runs on a fabric that it may kill. Nothing is released: after EIO that is left to exit.
[[noreturn]] void outlive_the_daemon(int signal) {
    const device hca;
    const owned<ibv_comp_channel> channel = own(ibv_create_comp_channel(hca.context()));
    const completion_queue notifying{hca, 8, channel.get()};
    const endpoint waiter{hca};
    waiter.qp.connect(waiter.qp.address());
    waiter.qp.post({IBV_WR_RDMA_WRITE, {waiter.memory.piece(0, 8)}, waiter.memory.remote(8)});
    waiter.qp.post({.pieces = {waiter.memory.piece(0, 8)}}); // finds no receive, for ever
    std::thread sleeper{[&] {
        ibv_cq* cq = nullptr;
        void* context = nullptr;
        EXPECT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), -1);
        EXPECT_EQ(errno, EIO);
    }};
    os::checked(kill(status().daemon_pid, signal), "kill");

    ibv_async_event event{};
    EXPECT_EQ(ibv_get_async_event(hca.context(), &event), 0);
    EXPECT_EQ(event.event_type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_EQ(ibv_get_async_event(hca.context(), &event), -1);
    EXPECT_EQ(errno, EIO);
    sleeper.join();

    EXPECT_TRUE(completes(waiter.cq)); // what had completed is still reported
    ibv_wc completion{};
    EXPECT_TRUE(wait_until([&] { return ibv_poll_cq(waiter.cq.get(), 1, &completion) == -EIO; }));
    EXPECT_EQ(error_of(ibv_alloc_pd(hca.context())), EIO);

    // While this process still has the old fabric open.
    const outcome next = uhca({"run", "--", UHCA_EXAMPLE});
    EXPECT_TRUE(succeeded(next));
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
}

// These two are started by the test below.
TEST(victim, of_sigkill) {
    outlive_the_daemon(SIGKILL);
}
TEST(victim, of_sigterm) {
    outlive_the_daemon(SIGTERM);
}

TEST(daemon_death, gives_a_fatal_event_and_errors_and_the_next_run_works) {
    namespace fs = std::filesystem;
    const scratch_folder folder;
    const arguments there{"env", "UHCA_FABRIC=" + folder.path().string(), uhca_binary()};
    for (const std::string victim : {"of_sigkill", "of_sigterm"}) {
        EXPECT_TRUE(succeeded(run(there + arguments{"run", "--", fs::read_symlink("/proc/self/exe"),
                                                    "--gtest_filter=victim." + victim})));
        EXPECT_TRUE(succeeded(run(there + arguments{"down"})));
    }
}

} // namespace
} // namespace uhca::test
