// The messages between a fabric's daemon and its clients: a request's kind, its struct, and for
// some a tail of bytes. Each but `notify` is answered by an errno value and then the struct's
// `reply` if it is 0, or else the cause in words. Both sides are the same build, as `hello` checks.
#pragma once

#include "hca/device.h"
#include "memory/placement.h"
#include "os/message_socket.h"
#include "os/sent_bool.h"

#include <cstring>

namespace uhca::driver {

enum class request_kind : std::uint32_t {
    hello,
    // From the uhca command
    ensure_host,
    lease,
    persist,
    status,
    shut_down,
    service,
    // From any program (see file_protocol.h)
    open_file,
    use_file,
    close_file,
    // From a member
    join,
    attach,
    notify,
    share,
    unshare,
    open_backing,
    open_memory,
    suspend,
    place,
    revoke,
    stop_watching,
    open_device,
    link_provider,
    command,
    close_device,
};

enum class context_id : std::uint32_t {};

[[nodiscard]] constexpr memory::region_name name_of(hca::host_id host, std::uint32_t key) {
    return memory::region_name{(static_cast<std::uint64_t>(host) << 32) | key};
}

namespace requests {

struct nothing {};

template <request_kind Kind, typename Reply = nothing>
struct request {
    static constexpr request_kind kind = Kind;
    using reply = Reply;
};

// First on each connection. This one never changes. Tail: build_identity().
struct hello : request<request_kind::hello> {};

// Tail: the name.
struct ensure_host : request<request_kind::ensure_host> {
    os::sent_bool has_chip;
    hw::chip chip;
    std::uint32_t mtu_bytes; // 0: any
};

// Carries a pidfd, and gets a pipe.
struct lease : request<request_kind::lease> {};
struct persist : request<request_kind::persist> {};
// Gets a file of JSON.
struct status : request<request_kind::status> {};
// The daemon closes the connection when it has cleaned up.
struct shut_down : request<request_kind::shut_down> {};

// Tail: the service's name. Carries a file of words, which the answer replaces, and then the
// service's own descriptors. May get a descriptor.
struct service : request<request_kind::service> {};

struct membership {
    memory::process_id id;
    std::uint32_t generation;
    memory::way_set ways;
};

// Carries a pidfd, the arena, and as flagged /proc/self/mem and a userfaultfd; gets the fabric's
// memory. Tail: the command's name. The member has left when this connection closes; until then it
// carries only `notify`.
struct join : request<request_kind::join, membership> {
    std::int32_t pid;
    std::uint64_t pid_namespace;
    std::uint64_t canary;
    memory::way_set ways; // with proc_mem if that file is among the descriptors
    os::sent_bool has_watch;
    os::sent_bool lacks_pidfd; // the daemon then opens one, for the process that connected
};

// Opens one more connection for a member. Each thread that waits for an answer needs its own.
struct attach : request<request_kind::attach> {
    membership member;
};

struct notify : request<request_kind::notify> {
    hca::notice object;
};

// Carries an O_PATH descriptor, unless it is about the arena.
struct share : request<request_kind::share, memory::backing_handle> {
    memory::backing_extent extent;
};
struct unshare : request<request_kind::unshare> {
    memory::backing_handle backing;
};
// These two get the file, if it may be used.
struct open_backing : request<request_kind::open_backing, memory::backing_extent> {
    memory::backing_handle backing;
};
struct open_memory : request<request_kind::open_memory> {
    memory::process_id process;
};

struct suspend : request<request_kind::suspend> {
    memory::region_name region;
    os::sent_bool is_impatient; // fails with EBUSY while a copy is under way
};
struct place : request<request_kind::place> {
    memory::region_name region;
    memory::placement where;
};
struct revoke : request<request_kind::revoke> {
    memory::region_name region;
};
// A mapping can belong to only one userfaultfd, and the program wants its own.
struct stop_watching : request<request_kind::stop_watching> {};

struct opened_device {
    context_id context;
    hca::host_id host;
};

// Tail: the host's name. Gets the descriptor that stands for the device file: a pipe's read end.
struct open_device : request<request_kind::open_device, opened_device> {};
// The context's provider has the model's hooks.
struct link_provider : request<request_kind::link_provider> {
    context_id context;
};

// A uverbs command, with what the kernel would find out from the caller's memory and descriptors.
// Tail: the command after its header. The reply's tail is the response, and a descriptor that comes
// with it belongs in the response's first word.
struct command : request<request_kind::command> {
    context_id context;
    std::uint32_t number;
    memory::placement where;
    std::array<memory::location, 2> record_pages;
    std::uint64_t channel_inode;
    os::sent_bool blocks_own_multicast; // all that an extended CREATE_QP can add to the plain one
};

// One copy of the device's descriptor has been closed. The reply says whether it was the last.
struct close_device : request<request_kind::close_device, bool> {
    context_id context;
};

} // namespace requests

[[nodiscard]] inline std::string build_identity() {
    return std::string{UHCA_VERSION} + " (" + std::to_string(sizeof(hca::host)) + "/" +
           std::to_string(sizeof(hca::fabric_state)) + ")";
}

// Reads a message from front to back, on private copies.
class reader {
public:
    explicit reader(std::span<const std::byte> bytes) : _rest(bytes) {}

    template <typename T>
        requires std::is_trivially_copyable_v<T>
    [[nodiscard]] T take() {
        if (_rest.size() < sizeof(T)) {
            os::fail(EINVAL);
        }
        T value{};
        std::memcpy(static_cast<void*>(&value), _rest.data(), sizeof(T));
        _rest = _rest.subspan(sizeof(T));
        return value;
    }
    [[nodiscard]] std::span<const std::byte> rest() const { return _rest; }
    [[nodiscard]] std::string text() const {
        return {reinterpret_cast<const char*>(_rest.data()), _rest.size()};
    }

private:
    std::span<const std::byte> _rest;
};

inline void append_bytes(std::vector<std::byte>& message, std::span<const std::byte> bytes) {
    const std::size_t end = message.size();
    message.resize(end + bytes.size());
    std::ranges::copy(bytes, message.begin() + static_cast<std::ptrdiff_t>(end));
}

template <typename T>
    requires std::is_trivially_copyable_v<T>
void append(std::vector<std::byte>& message, const T& given) {
    T value = given;
#if __has_builtin(__builtin_clear_padding)
    if constexpr (!std::has_unique_object_representations_v<T>) {
        __builtin_clear_padding(&value); // or valgrind would report it to the program's author
    }
#endif
    append_bytes(message, {reinterpret_cast<const std::byte*>(&value), sizeof(T)});
}

[[nodiscard]] inline std::span<const std::byte> bytes_of(std::string_view text) {
    return std::as_bytes(std::span{text});
}

} // namespace uhca::driver
