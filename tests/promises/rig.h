// What the tests of the promises share. A suite is named for one sentence of a promise, and a test
// for one case of it. Each test runs in a fresh process with one thread, and opens its own device.
#pragma once

#include "actor.h"
#include "support/expect.h"
#include "support/status.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <sys/mman.h>
#include <thread>

namespace uhca::test {

// `ring` is memory that is copied through the kernel, except for small sends.
enum class way { adopted, shared, process_vm, proc_mem, ring };

inline constexpr std::array ring_only{way::ring};
inline constexpr std::array private_ways{way::adopted, way::process_vm};
inline constexpr std::array region_ways{way::adopted, way::shared, way::process_vm, way::proc_mem};
inline constexpr std::array every_way{way::adopted, way::shared, way::process_vm, way::proc_mem,
                                      way::ring};

// Fits the ring.
inline constexpr std::size_t small_bytes = 48;

bool add_test(const std::string& suite, const std::string& name, std::function<void()> body);
// One test for each way, in a process that UHCA_WAYS steers to it.
bool add_tests(const std::string& suite, const std::string& name, std::span<const way> ways,
               const std::function<void(way)>& body);

#define PROMISE(suite, name)                                                                       \
    void suite##_##name();                                                                         \
    const bool suite##_##name##_added = add_test(#suite, #name, suite##_##name);                   \
    void suite##_##name()

// The body has the parameter `by`.
#define PROMISE_BY(ways, suite, name)                                                              \
    void suite##_##name(way);                                                                      \
    const bool suite##_##name##_added = add_tests(#suite, #name, ways, suite##_##name);            \
    void suite##_##name([[maybe_unused]] way by)

// Many more in a long run.
[[nodiscard]] int rounds(int usual);

// For a kernel facility that containers often forbid: skips the test if `result` is negative.
long unless_forbidden(long result, const char* facility);

// The function itself, past every wrapper.
[[nodiscard]] void* glibc_symbol(const char* name);

#ifdef __x86_64__
// As UCX does: the function's first bytes become a jump to code that makes the raw system call.
void patch_madvise(void* function);
#endif

// Memory

using byte_span = std::span<std::byte>;

// Never unmapped: it ends with the test's process. Anonymous unless there is a file.
byte_span map_memory(std::size_t bytes, int flags, int file = -1, void* at = nullptr);
byte_span private_memory(std::size_t bytes);
// What a region needs in order to take that way.
byte_span memory_for(way by, std::size_t bytes);
byte_span system_v_memory(std::size_t bytes);
// From glibc's own allocator, even where a sanitizer has replaced malloc.
byte_span heap_block(std::size_t bytes);
byte_span mapped_heap_block(std::size_t bytes);
byte_span heap_realloc(byte_span block, std::size_t bytes);
void heap_free(byte_span block);

[[nodiscard]] byte_span whole_pages_around(byte_span bytes);
[[nodiscard]] bool is_mapped(const void* page);

// A value that forked children share with their parent.
template <typename T>
std::atomic<T>& shared_value() {
    return *new (map_memory(sizeof(T), MAP_SHARED).data()) std::atomic<T>{};
}

// For bytes that another process or thread is changing.
template <typename T>
std::atomic_ref<T> live(byte_span bytes, std::size_t offset = 0) {
    return std::atomic_ref{*reinterpret_cast<T*>(&bytes[offset])};
}

// Watches the last byte, with no call of verbs or of the kernel. False if it never takes the value.
[[nodiscard]] bool spin_until(byte_span bytes, std::byte value);

// `split` returns as fork does. The child uses no more than a child of _Fork may.
void expect_separate_copies(byte_span bytes, const std::function<pid_t()>& split);

// A file of zeros in the temporary folder, removed on destruction.
class scratch_file {
public:
    explicit scratch_file(std::size_t bytes);
    scratch_file(const scratch_file&) = delete;
    scratch_file& operator=(const scratch_file&) = delete;
    ~scratch_file();

    [[nodiscard]] int fd() const { return _file.get(); }
    [[nodiscard]] const std::string& path() const { return _path; }
    void write(std::span<const std::byte> bytes, std::size_t offset = 0) const;
    [[nodiscard]] std::vector<std::byte> contents() const;

private:
    std::string _path;
    os::unique_fd _file;
};

// Makes the process one of several threads while it lives.
class idle_thread {
public:
    idle_thread();

private:
    std::jthread _thread;
};

// A userfaultfd of the test's own, before its handshake. Skips the test where that is forbidden.
os::unique_fd open_userfaultfd();

[[nodiscard]] std::size_t entries_in(const std::filesystem::path& folder);

// The fabric

[[nodiscard]] region_status status_of(std::uint32_t key);
[[nodiscard]] verdict reached_by(std::uint32_t key, way expected);
[[nodiscard]] verdict reached_by(const region& memory, way expected);
[[nodiscard]] verdict forgotten(pid_t process);

// A registration that fails the test unless it takes the way that the test is about.
class target : public region {
public:
    target(const device& hca, way by, byte_span memory, unsigned access = full_access);
    target(const device& hca, way by, std::size_t size = 4 * page_bytes)
        : target(hca, by, memory_for(by, size)) {}
};

// Holds this test's own daemon still, so that no timer of its empties a ring. Whatever is done
// meanwhile must have been done once before, or it would have to ask the daemon.
class daemon_paused {
public:
    daemon_paused();
    daemon_paused(const daemon_paused&) = delete;
    daemon_paused& operator=(const daemon_paused&) = delete;
    ~daemon_paused();

private:
    pid_t _pid;
};

// A peer that has gone is given up within a millisecond. No delay may be taken for that.
inline constexpr link_options impatient{.timeout = 6, .retries = 1};

// One process's end of a connection.
struct station {
    static constexpr std::size_t memory_bytes = 256 * page_bytes;
    static constexpr std::uint32_t depth = 2048;

    // These work on the start of `end.memory`.
    [[nodiscard]] byte_span bytes(std::size_t size) const { return end.memory.bytes(0, size); }
    // An atomic adds one.
    void post(ibv_wr_opcode opcode, std::size_t size, remote_memory remote = {}) const;
    [[nodiscard]] ibv_wc_status perform(ibv_wr_opcode opcode, std::size_t size,
                                        remote_memory remote = {}) const;

    // From any state, and with an empty CQ.
    void reconnect(const qp_address& other) const;

    device hca;
    endpoint end{hca, {.capacity = {64, depth, 4, 4, 64}}, memory_bytes};
    std::optional<target> memory; // for a task to keep
};

using remote_station = actor<station>;

void connect(const station& near, const remote_station& far);
void connect(const remote_station& one, const remote_station& other);

// Has `owner` register memory of its own, and keep it in station::memory.
remote_memory offer(const remote_station& owner, way by, std::size_t size = 4 * page_bytes);

// This process, connected to another that reaches into it. A failed request leaves them connected.
struct rig {
    rig() { connect(near, far); }

    // The other process first fills its own bytes with the pattern for `seed`.
    [[nodiscard]] ibv_wc_status far_does(ibv_wr_opcode opcode, std::size_t size,
                                         remote_memory remote = {}, std::uint64_t seed = 0) const;
    [[nodiscard]] verdict far_holds(std::span<const std::byte> expected) const;
    [[nodiscard]] verdict far_reads(remote_memory remote,
                                    std::span<const std::byte> expected) const;
    // Each process sees what the other stores. Leaves the pattern for `seed`.
    [[nodiscard]] verdict works(const region& memory, std::uint64_t seed = 77) const;

    [[nodiscard]] const device& hca() const { return near.hca; }
    [[nodiscard]] ibv_pd* pd() const { return near.hca.pd(); }

    remote_station far;
    station near;
};

} // namespace uhca::test
