#include "fabric/capture_ring.h"

#include "os/pages.h"

#include <algorithm>

namespace uhca::fabric {
namespace {

struct entry {
    std::chrono::system_clock::time_point time;
    std::uint64_t lost_before;
    std::size_t size;
};

} // namespace

os::unique_fd capture_ring::create(std::uint64_t buffer_bytes) {
    os::unique_fd file{os::checked(memfd_create("uhca-capture", MFD_CLOEXEC), "memfd_create")};
    os::checked(ftruncate(file.get(), static_cast<off_t>(sizeof(header) + buffer_bytes)),
                "cannot size the capture's buffer");
    return file;
}

capture_ring::capture_ring(int file) {
    const auto size = static_cast<std::size_t>(os::checked(lseek(file, 0, SEEK_END), "lseek"));
    std::byte* start = os::map_shared(file, 0, size, PROT_READ | PROT_WRITE);
    if (start == nullptr) {
        os::fail(errno, "cannot map the capture's buffer");
    }
    _shared = reinterpret_cast<header*>(start);
    _bytes = std::span{start, size}.subspan(sizeof(header));
}

capture_ring::~capture_ring() {
    os::unmap_pages({os::address_of(_shared), os::address_of(_bytes.data() + _bytes.size())});
}

void capture_ring::append(std::span<const std::byte> packet) {
    const std::uint64_t tail = _shared->tail.get();
    if (tail + sizeof(entry) + packet.size() - _shared->head.observe() > _bytes.size()) {
        _shared->lost.set(lost() + 1);
        return;
    }
    const entry added{std::chrono::system_clock::now(), lost(), packet.size()};
    _shared->tail.publish(put(put(tail, std::as_bytes(std::span{&added, 1})), packet));
}

bool capture_ring::take(std::uint64_t limit, captured_packet& next) {
    const std::uint64_t head = _shared->head.get();
    if (head == limit) {
        return false;
    }
    entry found{};
    const std::uint64_t body = get(head, std::as_writable_bytes(std::span{&found, 1}));
    next.time = found.time;
    next.lost_before = found.lost_before;
    next.bytes.resize(found.size);
    _shared->head.publish(get(body, next.bytes));
    return true;
}

std::uint64_t capture_ring::put(std::uint64_t position, std::span<const std::byte> from) {
    const std::span rest = _bytes.subspan(position % _bytes.size());
    const std::size_t first = std::min(from.size(), rest.size());
    std::ranges::copy(from.first(first), rest.begin());
    std::ranges::copy(from.subspan(first), _bytes.begin());
    return position + from.size();
}

std::uint64_t capture_ring::get(std::uint64_t position, std::span<std::byte> to) const {
    const std::span rest = _bytes.subspan(position % _bytes.size());
    const std::size_t first = std::min(to.size(), rest.size());
    std::ranges::copy(_bytes.first(to.size() - first),
                      std::ranges::copy(rest.first(first), to.begin()).out);
    return position + to.size();
}

} // namespace uhca::fabric
