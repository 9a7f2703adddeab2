// Each packet is wrapped in an ERF record, which is how Wireshark takes InfiniBand.

#include "capture_file.h"
#include "ib/packet.h"

#include <endian.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <pcap/pcap.h>
#include <sys/stat.h>
#include <unistd.h>

namespace uhca::tool {
namespace {

using namespace std::chrono_literals;

// Source: Endace's "ERF Types Reference Guide". The time is little-endian, the rest big-endian.
struct erf_header {
    std::uint64_t time; // seconds, with 32 bits after the binary point
    std::uint8_t type = 21;
    std::uint8_t flags = 0x04; // records vary in length
    std::uint16_t record_bytes;
    std::uint16_t lost; // since the record before
    std::uint16_t wire_bytes;
};
static_assert(sizeof(erf_header) == 16);

constexpr mode_t owner_only = S_IRUSR | S_IWUSR;

[[noreturn]] void cannot(std::string_view action, std::string_view name) {
    throw std::runtime_error{
        fmt::format("cannot {} {}: {}", action, name, std::generic_category().message(errno))};
}

// Devices, such as /dev/null, stay as they are.
void make_private(int file, const std::string& name) {
    struct stat found{};
    os::checked(fstat(file, &found), "fstat");
    if (!S_ISREG(found.st_mode) && !S_ISFIFO(found.st_mode)) {
        return;
    }
    if (found.st_uid != geteuid()) {
        throw std::runtime_error{fmt::format(
            "{} belongs to another user, who could read the payloads; name another file", name)};
    }
    if (chmod(os::path_of(file).c_str(), owner_only) != 0) {
        cannot("keep others from reading", name);
    }
}

os::unique_fd standard_output() {
    if (isatty(STDOUT_FILENO) != 0) {
        throw std::runtime_error{"a capture is binary; send it into a pipe or a file"};
    }
    if (os::pipe_inode(STDOUT_FILENO) == 0) {
        make_private(STDOUT_FILENO, "standard output");
    }
    return os::duplicate(STDOUT_FILENO);
}

os::unique_fd open_privately(const std::string& path, const std::string& name) {
    if (const os::unique_fd existing = os::open_file(path, O_PATH)) {
        make_private(existing.get(), name);
        // Whoever has the old file open must not see the new contents.
        if (struct stat entry{}; lstat(path.c_str(), &entry) == 0 && S_ISREG(entry.st_mode)) {
            unlink(path.c_str());
        }
    }
    os::unique_fd file{open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, owner_only)};
    if (!file) {
        cannot("write to", name);
    }
    make_private(file.get(), name); // it may have been replaced meanwhile
    return file;
}

pcap_dumper_t* start_dump(os::unique_fd file) {
    constexpr int longest_record = UINT16_MAX;
    const std::unique_ptr<pcap_t, decltype(&pcap_close)> format{
        pcap_open_dead_with_tstamp_precision(DLT_ERF, longest_record, PCAP_TSTAMP_PRECISION_NANO),
        pcap_close};
    FILE* stream = format ? fdopen(file.release(), "w") : nullptr;
    if (stream == nullptr) {
        throw std::bad_alloc{};
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Stream): libpcap owns the stream from here on
    pcap_dumper_t* dumper = pcap_dump_fopen(format.get(), stream);
    if (dumper == nullptr) {
        throw std::runtime_error{pcap_geterr(format.get())};
    }
    return dumper;
}

std::uint16_t big_endian(std::uint64_t number) {
    return htobe16(static_cast<std::uint16_t>(std::min<std::uint64_t>(number, UINT16_MAX)));
}

class pcap_file final : public capture_file {
public:
    explicit pcap_file(const std::string& path);

    void write(const fabric::captured_packet& packet) override;
    void flush() override;

private:
    void check() const;

    std::string _name;
    std::unique_ptr<pcap_dumper_t, decltype(&pcap_dump_close)> _dumper;
    std::vector<std::byte> _record;
    std::uint64_t _lost = 0;
};

pcap_file::pcap_file(const std::string& path)
    : _name(path == "-" ? "standard output" : "'" + path + "'"),
      _dumper(start_dump(path == "-" ? standard_output() : open_privately(path, _name)),
              pcap_dump_close) {}

void pcap_file::write(const fabric::captured_packet& packet) {
    const auto seconds = static_cast<std::uint64_t>(packet.time.time_since_epoch() / 1s);
    const auto nanoseconds =
        static_cast<std::uint64_t>((packet.time.time_since_epoch() % 1s) / 1ns);
    const auto link_crc = ib::variant_crc(packet.bytes);
    const std::size_t wire_bytes = packet.bytes.size() + link_crc.size();
    const erf_header header{
        .time = htole64((seconds << 32) + ((nanoseconds << 32) / std::nano::den)),
        .record_bytes = big_endian(sizeof(erf_header) + wire_bytes),
        .lost = big_endian(packet.lost_before - std::exchange(_lost, packet.lost_before)),
        .wire_bytes = big_endian(wire_bytes)};

    _record.clear();
    for (const std::span<const std::byte> part :
         {std::as_bytes(std::span{&header, 1}), std::span<const std::byte>{packet.bytes},
          std::span<const std::byte>{link_crc}}) {
        _record.insert(_record.end(), part.begin(), part.end());
    }
    const auto size = static_cast<bpf_u_int32>(_record.size());
    const pcap_pkthdr about{
        {static_cast<time_t>(seconds), static_cast<suseconds_t>(nanoseconds)}, size, size};
    pcap_dump(reinterpret_cast<u_char*>(_dumper.get()), &about,
              reinterpret_cast<const u_char*>(_record.data()));
    check();
}

void pcap_file::flush() {
    pcap_dump_flush(_dumper.get());
    check();
}

void pcap_file::check() const {
    if (ferror(pcap_dump_file(_dumper.get())) == 0) {
        return;
    }
    if (errno == EPIPE || errno == EINTR) {
        throw std::runtime_error{fmt::format("the reader of {} has {}, so the capture is cut short",
                                             _name, errno == EPIPE ? "gone" : "stalled")};
    }
    cannot("write to", _name);
}

} // namespace

extern "C"
    [[gnu::visibility("default")]] constinit const capture_file_opener uhca_open_capture_file =
        [](const std::string& path) -> std::unique_ptr<capture_file> {
    return std::make_unique<pcap_file>(path);
};

} // namespace uhca::tool
