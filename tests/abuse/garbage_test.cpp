// A client that writes nonsense, or runs out of something, harms nobody but itself.
#include "driver/client.h"
#include "os/names.h"
#include "support/command.h"
#include "support/expect.h"
#include "support/leaks.h"
#include "support/peer.h"
#include "support/settings.h"
#include "support/status.h"

#include <fcntl.h>
#include <filesystem>
#include <random>
#include <rdma/ib_user_verbs.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <uhca/uhcadv.h>

namespace uhca::test {
namespace {

int rounds(int usual) {
    return long_run() ? 50 * usual : usual;
}

verdict a_new_client_works() {
    const device hca;
    const endpoint one{hca};
    const endpoint other{hca};
    connect(one.qp, other.qp);
    fill(one.memory.bytes(0, 100), 5);
    other.qp.receive({other.memory.whole()});
    one.qp.post({.pieces = {one.memory.piece(0, 100)}});
    verdict done = completes(other.cq);
    return done ? holds_pattern(other.memory.bytes(0, 100), 5) : done;
}

// Random bytes seldom get past the first check, so most words are small or have been seen before.
class nonsense {
public:
    explicit nonsense(std::uint64_t salt) : _random(seed() + salt) {}

    void learn(std::uint64_t value) {
        _known.insert(_known.end(),
                      {static_cast<std::uint32_t>(value), static_cast<std::uint32_t>(value >> 32)});
    }
    std::size_t below(std::size_t limit) { return _random() % limit; }
    std::uint32_t word() {
        const std::array<std::uint64_t, 6> choices{0,
                                                   below(8),
                                                   below(300),
                                                   _random(),
                                                   _known[below(_known.size())],
                                                   _known[below(_known.size())]};
        return static_cast<std::uint32_t>(choices.at(below(choices.size())));
    }
    std::vector<std::uint32_t> words(std::size_t count) {
        std::vector<std::uint32_t> made(count);
        std::ranges::generate(made, [this] { return word(); });
        return made;
    }
    void scribble(void* memory, std::size_t bytes) {
        for (int stroke = 0; memory != nullptr && stroke < 6; ++stroke) {
            static_cast<std::uint32_t*>(memory)[below(bytes / 4)] = htobe32(word());
        }
    }

private:
    std::mt19937_64 _random;
    std::vector<std::uint32_t> _known{~0U, 1U << 31};
};

// It shares no right with its partner, so whatever it makes of its own queues stays with it.
void be_scribbler(const channel& parent, int round) {
    const device hca;
    const endpoint end{hca};
    end.qp.connect(parent.exchange(end.qp.address()),
                   {.timeout = 8, .retries = 1, .rnr_retries = 1});
    uhcadv_qp queues{};
    uhcadv_cq completions{};
    must(uhcadv_query_qp(end.qp.get(), &queues), "uhcadv_query_qp");
    must(uhcadv_query_cq(end.cq.get(), &completions), "uhcadv_query_cq");
    nonsense source{static_cast<std::uint64_t>(round)};
    source.learn(end.memory.get()->lkey);
    source.learn(end.qp.number());
    source.learn((end.qp.number() << 8) | 2);
    parent.meet();
    for (int step = 0; step < 300; ++step) {
        std::ignore = end.qp.try_receive({end.memory.piece(0, 64)});
        const uhcadv_wq& queue = source.below(2) == 0 ? queues.sq : queues.rq;
        source.scribble(queue.buf, std::size_t{queue.wqe_cnt} * queue.stride);
        source.scribble(completions.buf, std::size_t{completions.cqe_cnt} * 32);
        source.scribble(
            std::array{queue.dbrec, completions.set_ci_db, completions.arm_db}.at(source.below(3)),
            8);
        std::ignore = end.qp.try_post({.pieces = {end.memory.piece(0, 64)}});
        const auto bell = static_cast<std::uint32_t>(UHCADV_DOORBELL_SEND + (8 * source.below(3)));
        must(uhcadv_ring_doorbell(hca.context(), bell, source.word(), source.word()), "a doorbell");
        std::array<ibv_wc, 8> seen{};
        ibv_poll_cq(end.cq.get(), seen.size(), seen.data());
    }
    EXPECT_TRUE(reaches(end.qp, IBV_QPS_ERR));
    parent.notify();
}

TEST(scribbling, over_its_queues_and_records_fails_only_that_client) {
    leak_check{}.around([] {
        const device hca;
        for (int round = 0; round < rounds(10) && !HasFailure(); ++round) {
            peer scribbler{[round](const channel& parent) { be_scribbler(parent, round); }};
            const endpoint partner{hca};
            partner.qp.connect(scribbler.exchange(partner.qp.address()),
                               {.access = 0, .timeout = 8, .retries = 1, .rnr_retries = 1});
            scribbler.meet();
            for (int message = 0; message < 30; ++message) {
                partner.qp.receive({partner.memory.piece(0, 64)});
                partner.qp.post({.pieces = {partner.memory.piece(0, 64)}});
            }
            scribbler.await();
            scribbler.join();
            EXPECT_TRUE(all_zero(partner.memory.bytes().subspan(64)));
            EXPECT_TRUE(a_new_client_works());
        }
    });
}

void write_random_commands(int round) {
    const device hca;
    const endpoint end{hca};
    const shared_receive_queue srq{hca.pd()};
    nonsense source{static_cast<std::uint64_t>(round)};
    for (const std::uint32_t handle :
         {hca.pd()->handle, end.memory.get()->handle, end.cq.get()->handle, end.qp.get()->handle,
          srq.get()->handle}) {
        source.learn(handle);
    }
    source.learn(end.memory.remote().address);
    std::vector<std::byte> response(4096);
    int refused = 0;
    for (int step = 0; step < 400; ++step) {
        std::vector<std::uint32_t> words = source.words(4 + source.below(40));
        const ib_uverbs_cmd_hdr header{
            static_cast<std::uint32_t>(source.below(IB_USER_VERBS_CMD_THRESHOLD)),
            static_cast<std::uint16_t>(words.size()), static_cast<std::uint16_t>(source.below(64))};
        const auto answer_at = reinterpret_cast<std::uint64_t>(response.data());
        std::memcpy(words.data(), &header, sizeof(header));
        if (header.out_words != 0) {
            std::memcpy(&words[2], &answer_at, sizeof(answer_at));
        }
        refused += write(hca.context()->cmd_fd, words.data(), 4 * words.size()) < 0 ? 1 : 0;
    }
    EXPECT_GT(refused, 0);
    _exit(testing::Test::HasFailure() ? 1 : 0); // its objects are no longer what libibverbs thinks
}

TEST(fuzzing, of_verbs_commands_leaves_the_daemon_whole) {
    leak_check{}.around([] {
        for (int round = 0; round < rounds(10); ++round) {
            peer{[round](const channel&) { write_random_commands(round); }}.join();
        }
        EXPECT_TRUE(a_new_client_works());
    });
}

os::unique_fd fabric_folder() {
    return driver::open_fabric_folder(std::getenv(names::fabric_variable));
}

// As a stranger, or as a member with a device.
void send_random_requests(int round) {
    using namespace driver;
    nonsense source{static_cast<std::uint64_t>(round)};
    const os::unique_fd line = connect_to_daemon(fabric_folder().get());
    const os::unique_fd arena{memfd_create("arena", MFD_CLOEXEC)};
    os::unique_fd device_file;
    if (round % 4 != 0) {
        call(line.get(), requests::join{}, {}, std::array{os::own_pidfd().get(), arena.get()});
        auto opened =
            call(line.get(), requests::open_device{}, bytes_of(std::getenv(names::host_variable)));
        source.learn(static_cast<std::uint32_t>(opened.reply.context));
        device_file = std::move(opened.file);
    }
    for (int step = 0; step < 400; ++step) {
        std::vector<std::uint32_t> words = source.words(1 + source.below(80));
        const auto kind = static_cast<request_kind>(source.below(32));
        if (kind == request_kind::shut_down || kind == request_kind::persist ||
            kind == request_kind::ensure_host) {
            continue; // these would do as they were told
        }
        words[0] = static_cast<std::uint32_t>(kind);
        const int file = arena.get();
        if (os::send_message(line.get(), std::as_bytes(std::span{words}),
                             {&file, source.below(8) / 7}) != 0) {
            return; // dropped, as a client may be that breaks the protocol
        }
        os::message answer;
        if (kind != request_kind::notify && wait_readable(line.get(), glance)) {
            std::ignore = os::receive_message(line.get(), answer);
        }
    }
}

TEST(fuzzing, of_the_daemons_socket_leaves_it_whole) {
    leak_check{}.around([] {
        for (int round = 0; round < rounds(12); ++round) {
            peer{[round](const channel&) { send_random_requests(round); }}.join();
        }
        EXPECT_TRUE(a_new_client_works());
    });
}

// Stands between programs and the daemon, and makes them seem to be of another version.
void relay_with_other_version(const os::unique_fd& listener) {
    while (const os::unique_fd program{
        wait_readable(listener.get()) ? accept(listener.get(), nullptr, nullptr) : -1}) {
        const os::unique_fd daemon = os::connect_in(fabric_folder().get(), names::socket);
        os::message hello;
        os::message answer;
        ASSERT_EQ(os::receive_message(program.get(), hello), 0);
        hello.bytes.push_back(std::byte{'+'});
        ASSERT_EQ(os::send_message(daemon.get(), hello.bytes), 0);
        ASSERT_EQ(os::receive_message(daemon.get(), answer), 0);
        ASSERT_EQ(os::send_message(program.get(), answer.bytes), 0);
    }
}

TEST(versions, that_differ_refuse_each_other_in_words) {
    namespace fs = std::filesystem;
    std::string folder = fs::temp_directory_path() / "uhca-relay-XXXXXX";
    ASSERT_NE(mkdtemp(folder.data()), nullptr);
    fs::create_directory_symlink(fs::path{status().folder} / names::hosts,
                                 fs::path{folder} / names::hosts);
    const os::unique_fd listener =
        os::listen_in(driver::open_fabric_folder(folder.c_str()).get(), names::socket);
    const peer relay{[&](const channel&) { relay_with_other_version(listener); }};
    const outcome refused =
        run({"env", "UHCA_FABRIC=" + folder, uhca_binary(), "bench", "send_bw"});
    fs::remove_all(folder);
    EXPECT_NE(refused.status, 0);
    EXPECT_NE(refused.err.find("another version of uhca"), std::string::npos) << refused;
    EXPECT_NE(refused.err.find("uhca down"), std::string::npos) << refused;
}

// Sets a soft limit of a process for a scope.
class limit {
public:
    limit(pid_t process, __rlimit_resource kind, rlim_t most) : _process(process), _kind(kind) {
        must(prlimit(process, kind, nullptr, &_before), "prlimit");
        const rlimit lower{most, _before.rlim_max};
        must(prlimit(process, kind, &lower, nullptr), "prlimit");
    }
    limit(const limit&) = delete;
    limit& operator=(const limit&) = delete;
    ~limit() { prlimit(_process, _kind, &_before, nullptr); }

private:
    pid_t _process;
    __rlimit_resource _kind;
    rlimit _before{};
};

// Makes channels and queues until a call fails, and returns its errno value.
int first_refusal(const device& on) {
    struct holding {
        explicit holding(const device& opened) : hca(opened) {}
        const device& hca;
        owned<ibv_comp_channel> events = own(ibv_create_comp_channel(hca.context()));
        completion_queue cq{hca, 60'000, events.get()};
        endpoint end{hca};
    };
    std::vector<std::unique_ptr<holding>> held;
    try {
        while (held.size() < 200) {
            held.push_back(std::make_unique<holding>(on));
        }
    } catch (const std::system_error& refusal) {
        return refusal.code().value();
    }
    return 0;
}

TEST(exhaustion, of_descriptors_in_the_client_or_the_daemon_is_an_errno) {
    const pid_t daemon = status().daemon_pid;
    leak_check{}.around([daemon] {
        for (const pid_t process : {0, daemon}) {
            for (rlim_t most = 60; most < 63; ++most) {
                peer{[&](const channel&) {
                    const device first;
                    {
                        const limit few{process, RLIMIT_NOFILE, most};
                        const int error = first_refusal(first);
                        EXPECT_TRUE(error == EMFILE || error == ENOMEM) << error;
                    }
                    EXPECT_TRUE(a_new_client_works());
                }}.join();
            }
        }
    });
}

// Shared memory is a file, and ulimit -f is the only bound on its size.
TEST(exhaustion, of_shared_memory_is_an_errno) {
    leak_check{}.around([] {
        const limit small{0, RLIMIT_FSIZE, 100U << 20};
        EXPECT_TRUE(a_new_client_works());
        for (int again = 0; again < 3; ++again) {
            EXPECT_EQ(first_refusal(device{}), ENOMEM);
            EXPECT_TRUE(a_new_client_works());
        }
    });
}

} // namespace
} // namespace uhca::test
