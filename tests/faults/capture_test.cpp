// `uhca capture`, with Debian's tshark as the referee.

#include "faults/rig.h"
#include "support/connections.h"
#include "support/scratch_folder.h"

#include <csignal>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

// A reflected CRC, bit by bit as the specification draws it.
std::uint32_t crc_of(std::string_view bytes, std::uint32_t polynomial, std::uint32_t ones) {
    std::uint32_t remainder = ones;
    for (const char byte : bytes) {
        remainder ^= static_cast<unsigned char>(byte);
        for (int bit = 0; bit < 8; ++bit) {
            remainder = (remainder >> 1) ^ ((remainder & 1) != 0 ? polynomial : 0);
        }
    }
    return remainder ^ ones;
}

std::uint32_t little_endian(std::string_view bytes) {
    std::uint32_t number = 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
}

// The ICRC takes the fields that switches and routers may change as ones.
verdict has_right_crcs(const std::string& packet) {
    const std::size_t size = packet.size();
    std::string invariant = packet.substr(0, size - 6);
    const bool has_grh = (packet[1] & 3) == 3;
    if (has_grh) {
        invariant.replace(0, 8, 8, '\xff');
        invariant[8] |= 0x0f;
        invariant.replace(9, 3, 3, '\xff');
        invariant[15] = '\xff';
    } else {
        invariant[0] |= '\xf0';
    }
    invariant[(has_grh ? 48 : 8) + 4] = '\xff';
    return verdict{crc_of(invariant, 0xedb8'8320, ~0U) ==
                       little_endian(packet.substr(size - 6, 4)) &&
                   crc_of(packet.substr(0, size - 2), 0xd008, 0xffff) ==
                       little_endian(packet.substr(size - 2))}
           << "a packet of " << size << " bytes has a wrong CRC";
}

// From LRH to VCRC. Throws if the file ends inside a record.
std::vector<std::string> packets_in(const std::string& file) {
    constexpr std::size_t file_header = 24;
    constexpr std::size_t record_header = 16;
    constexpr std::size_t erf_header = 16;
    std::vector<std::string> packets;
    std::string_view rest = std::string_view{file}.substr(file_header);
    while (!rest.empty()) {
        const std::size_t size = little_endian(rest.substr(8, 4));
        packets.emplace_back(rest.substr(record_header + erf_header, size - erf_header));
        rest = rest.substr(record_header + size);
    }
    return packets;
}

class capture : public two_ports {
protected:
    void start(const arguments& options) {
        running.emplace(arguments{uhca_binary(), "capture"} + options);
        ASSERT_TRUE(wait_until([&] {
            return contains(running->err(), "capturing") || !running->process().running();
        }));
    }

    outcome stop(int signal = SIGINT) {
        running->process().signal(signal);
        return running->finish();
    }

    // One line for each packet, with the fields between tabs.
    [[nodiscard]] std::vector<std::string> decoded(const arguments& fields) const {
        arguments words{"tshark", "-n", "-r", path, "-T", "fields"};
        for (const std::string& field : fields) {
            words = words + arguments{"-e", field};
        }
        const outcome result = run(words, 4 * patience);
        EXPECT_TRUE(succeeded(result));
        return lines_of(result.out);
    }

    [[nodiscard]] os::unique_fd open_fifo() const {
        os::checked(mkfifo(path.c_str(), 0666), "mkfifo");
        return os::open_file(path, O_RDONLY | O_NONBLOCK);
    }

    [[nodiscard]] verdict carries_megabytes(int count) const {
        for (int each = 0; each < 16 * count; ++each) {
            if (verdict done = carries(65'536, each); !done) {
                return done;
            }
        }
        return testing::AssertionSuccess();
    }

    scratch_folder folder;
    std::string path = folder.path() / "out.pcap";
    std::optional<command> running;
};

TEST_F(capture, tshark_decodes_rping_and_management_traffic_and_each_crc_is_right) {
    start({"-w", path});
    const arguments rping{"rping", "-a", "127.0.0.1", "-C", "3", "-V", "-S", "5000"};
    cm_server server{rping + arguments{"-s"}};
    ASSERT_TRUE(succeeded(run(rping + arguments{"-c"})));
    server.finish();
    ASSERT_TRUE(succeeded(run({"ibnetdiscover"})));
    ASSERT_TRUE(succeeded(run({"saquery"})));
    ASSERT_TRUE(succeeded(run({"perfquery"})));

    link(IBV_QPT_RC);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_ATOMIC_FETCH_AND_ADD), IBV_WC_SUCCESS));
    link(IBV_QPT_UD);
    ibv_ah_attr global{.grh = {.dgid = hca.gid(2), .flow_label = 5, .hop_limit = 9},
                       .dlid = hca.lid(2),
                       .is_global = 1,
                       .port_num = 1};
    second_port = own(ibv_create_ah(hca.pd(), &global));
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_SEND_WITH_IMM, 101), IBV_WC_SUCCESS));
    ASSERT_TRUE(succeeded(stop()));

    const std::vector lines = decoded({"_ws.col.Info", "_ws.malformed"});
    for (const std::string& line : lines) {
        EXPECT_TRUE(line.ends_with("\t")) << line;
    }
    for (const char* expected :
         {"CM: ConnectRequest", "CM: ConnectReply", "CM: ReadyToUse", "CM: DisconnectRequest",
          "RC Send Only", "RC RDMA Read Request", "RC RDMA Read Response Last",
          "RC RDMA Write First", "RC Acknowledge", "RC Fetch Add", "UD Send Only Imm",
          "SubnGet(NodeInfo)", "SubnGetResp(PortInfo)", "(PathRecord)",
          "SubnAdmGetTable(NodeRecord)", "PortCounters"}) {
        EXPECT_TRUE(std::ranges::any_of(lines, [&](auto& line) {
            return contains(line, expected);
        })) << expected;
    }
    const std::vector packets = packets_in(file_text(path));
    EXPECT_EQ(packets.size(), lines.size());
    for (const std::string& packet : packets) {
        ASSERT_TRUE(has_right_crcs(packet));
    }
}

TEST_F(capture, one_qp_gives_its_packets_in_both_directions_and_no_others) {
    link(IBV_QPT_RC);
    const endpoint other{hca};
    other.qp.connect(other.qp.address());
    ASSERT_TRUE(carries(100)); // on the direct path, before the capture
    command everything{{uhca_binary(), "capture", "-w", "/dev/null"}};
    ASSERT_TRUE(wait_until([&] { return contains(everything.err(), "capturing"); }));
    start({"-w", path, "--qp", hex(sender.qp.number())});

    const auto begun = std::chrono::system_clock::now();
    other.qp.post({IBV_WR_RDMA_WRITE, {other.memory.piece(0, 8)}, other.memory.remote(8)});
    ASSERT_TRUE(completes(other.cq));
    ASSERT_TRUE(carries(1500));
    const outcome result = stop(SIGTERM);
    EXPECT_TRUE(succeeded(result));
    EXPECT_TRUE(contains(result.err, "3 packets written, 0 lost")) << result;

    const std::vector lines =
        decoded({"frame.time_epoch", "infiniband.bth.opcode", "infiniband.bth.destqp"});
    ASSERT_EQ(lines.size(), 3);
    EXPECT_TRUE(lines[0].ends_with(fmt::format("\t6\t{:#08x}", receiver.qp.number()))) << lines[0];
    EXPECT_TRUE(lines[2].ends_with(fmt::format("\t17\t{:#08x}", sender.qp.number()))) << lines[2];
    EXPECT_NEAR(std::stod(lines[0]),
                std::chrono::duration<double>{begun.time_since_epoch()}.count(), 30);
    const std::string payload{reinterpret_cast<char*>(sender.memory.bytes().data()), 1024};
    EXPECT_TRUE(contains(packets_in(file_text(path))[0], payload));
}

TEST_F(capture, one_host_gives_only_its_packets) {
    const std::string quiet = add_host("quiet");
    link(IBV_QPT_RC);
    command of_ours{{uhca_binary(), "capture", "-w", "-", "--node", "node0", "-c", "5"}};
    ASSERT_TRUE(wait_until([&] { return contains(of_ours.err(), "capturing node0"); }));
    start({"-w", path, "--node", quiet});
    ASSERT_TRUE(carries(20'000));
    const outcome counted = of_ours.finish();
    EXPECT_TRUE(succeeded(counted));
    EXPECT_EQ(packets_in(counted.out).size(), 5);

    EXPECT_TRUE(succeeded(stop()));
    EXPECT_EQ(packets_in(file_text(path)).size(), 0);
}

TEST_F(capture, only_the_owner_can_read_the_file_even_if_it_was_open_to_all) {
    std::ofstream{path} << std::string(1000, 'x');
    fs::permissions(path, fs::perms::all);
    std::ifstream eavesdropper{path};
    start({"-w", path});
    EXPECT_TRUE(succeeded(stop()));
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    EXPECT_EQ(fs::file_size(path), 24);
    EXPECT_EQ(eavesdropper.get(), 'x');
}

TEST_F(capture, a_fifo_gets_each_packet_as_it_comes) {
    link(IBV_QPT_UC);
    const os::unique_fd reader = open_fifo();
    start({"-w", path});
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
    ASSERT_TRUE(ends_in(to_receiver(IBV_WR_RDMA_WRITE, 8), IBV_WC_SUCCESS));
    constexpr ssize_t expected = 24 + 16 + 16 + (8 + 12 + 16 + 8 + 4 + 2);
    std::string received(1000, '\0');
    ssize_t size = 0;
    EXPECT_TRUE(wait_until([&] {
        size += std::max<ssize_t>(read(reader.get(), &received[size], received.size() - size), 0);
        return size == expected;
    })) << size;
    EXPECT_TRUE(succeeded(stop()));
}

TEST_F(capture, a_capture_that_falls_behind_holds_nothing_up_and_reports_its_loss) {
    link(IBV_QPT_RC);
    start({"-w", path, "--buffer", "1"});
    running->process().stop();
    ASSERT_TRUE(carries_megabytes(2));
    running->process().resume();
    ASSERT_TRUE(wait_until([&] { return fs::file_size(path) > 1'000'000; }));
    ASSERT_TRUE(carries(8));
    const outcome result = stop();

    const std::vector packets = packets_in(file_text(path));
    std::size_t marked = 0;
    for (const std::string& line : decoded({"erf.lctr"})) {
        marked += std::stoul(line);
    }
    EXPECT_GT(marked, 1000);
    EXPECT_EQ(result.status, 1);
    EXPECT_TRUE(
        contains(result.err, fmt::format("{} packets written, {} lost", packets.size(), marked)))
        << result;
}

TEST_F(capture, a_reader_that_goes_ends_the_capture_and_harms_no_traffic) {
    link(IBV_QPT_RC);
    os::unique_fd reader = open_fifo();
    start({"-w", path});
    ASSERT_TRUE(carries_megabytes(1)); // while nobody reads
    reader.reset();
    const outcome result = running->finish();
    EXPECT_TRUE(result.status == 1 && contains(result.err, "has gone")) << result;
    EXPECT_TRUE(carries_megabytes(1));
}

TEST_F(capture, a_reader_that_stalls_cannot_keep_it_from_ending) {
    link(IBV_QPT_RC);
    const os::unique_fd reader = open_fifo();
    start({"-w", path});
    ASSERT_TRUE(carries_megabytes(1));
    const outcome result = stop();
    EXPECT_TRUE(result.status == 1 && contains(result.err, "has stalled")) << result;
}

TEST_F(capture, bad_arguments_get_their_cause_and_spare_the_file) {
    std::ofstream{path} << "precious";
    const std::vector<std::pair<arguments, std::string>> cases{
        {{}, "--write is required"},
        {{"-w", path, "--node", "nobody"}, "no host 'nobody'"},
        {{"-w", path, "--qp", "77"}, "has no QP 0x4d"},
        {{"-w", path, "-c", "0"}, "at least 1"},
        {{"-w", path, "--buffer", "99999"}, "1 to 4096 MiB"},
        {{"-w", folder.path() / "no" / "such"}, "No such file or directory"},
        {{"-w", "/dev/full"}, "No space left on device"}};
    for (const auto& [words, cause] : cases) {
        const outcome result = uhca(arguments{"capture"} + words);
        EXPECT_TRUE(result.status != 0 && contains(result.err, cause)) << cause << result;
    }
    EXPECT_EQ(file_text(path), "precious");
}

} // namespace
} // namespace uhca::test
