#include "rig.h"

#include "os/names.h"
#include "support/settings.h"

#include <condition_variable>
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <fstream>
#include <future>
#include <gnu/lib-names.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace uhca::test {
namespace {

struct way_facts {
    const char* name;
    const char* allowed; // UHCA_WAYS
    const char* shown;   // by uhca status
};

const way_facts& facts_of(way by) {
    static constexpr std::array<way_facts, every_way.size()> facts{{
        {"adopted", "map,adopt,vm,mem,ring", "adopted"},
        {"shared", "map,adopt,vm,mem,ring", "shared"},
        {"process_vm", "vm", "process_vm"},
        {"proc_mem", "mem", "proc_mem"},
        {"ring", "vm,ring", "process_vm"},
    }};
    return facts.at(static_cast<std::size_t>(by));
}

constexpr int skipped_status = 77;

class forked_test : public testing::Test {
public:
    explicit forked_test(std::function<void()> body) : _body(std::move(body)) {}

    void TestBody() override {
        peer child{[&](const channel&) {
            unsetenv(names::ways_variable);
            _body();
        }};
        const int status = child.wait(long_run() ? 60 * patience : 4 * patience);
        if (status == skipped_status) {
            GTEST_SKIP();
        }
        EXPECT_EQ(status, 0) << "the exit status of the test's process";
    }

private:
    std::function<void()> _body;
};

template <typename Function>
Function* in_glibc(const char* name) {
    return reinterpret_cast<Function*>(glibc_symbol(name));
}

std::size_t digest(std::span<const std::byte> bytes) {
    return std::hash<std::string_view>{}(
        {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

qp_address address_of(const remote_station& far) {
    return far([](station& self) { return self.end.qp.address(); });
}

void reconnect(const remote_station& far, const qp_address& other) {
    far([=](station& self) { self.reconnect(other); });
}

} // namespace

bool add_test(const std::string& suite, const std::string& name, std::function<void()> body) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): GoogleTest keeps the factory
    return testing::RegisterTest(suite.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                                 [body = std::move(body)] { return new forked_test{body}; }) !=
           nullptr;
}

bool add_tests(const std::string& suite, const std::string& name, std::span<const way> ways,
               const std::function<void(way)>& body) {
    for (const way by : ways) {
        add_test(suite, name + "/" + facts_of(by).name, [=] {
            setenv(names::ways_variable, facts_of(by).allowed, 1);
            body(by);
        });
    }
    return true;
}

int rounds(int usual) {
    return long_run() ? 20 * usual : usual;
}

long unless_forbidden(long result, const char* facility) {
    if (result < 0) {
        std::printf("this machine does not allow %s: %s\n", facility, std::strerror(errno));
        std::fflush(stdout);
        _exit(skipped_status);
    }
    return result;
}

void* glibc_symbol(const char* name) {
    static void* const glibc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
    return dlsym(glibc, name);
}

#ifdef __x86_64__
void patch_madvise(void* function) {
    int (*const raw)(void*, std::size_t, int) = [](void* start, std::size_t length, int advice) {
        return static_cast<int>(syscall(SYS_madvise, start, length, advice));
    };
    std::array<unsigned char, 12> jump{0x48, 0xb8}; // movabs $address, %rax
    std::ranges::copy(std::bit_cast<std::array<unsigned char, 8>>(raw), &jump[2]);
    jump[10] = 0xff; // jmp *%rax
    jump[11] = 0xe0;
    const os::unique_fd code = os::open_file("/proc/self/mem", O_RDWR);
    os::checked(pwrite(code.get(), jump.data(), jump.size(), reinterpret_cast<off_t>(function)),
                "pwrite");
}
#endif

byte_span map_memory(std::size_t bytes, int flags, int file, void* at) {
    void* start =
        mmap(at, bytes, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    must(start == MAP_FAILED ? -1 : 0, "mmap");
    return {static_cast<std::byte*>(start), bytes};
}

byte_span private_memory(std::size_t bytes) {
    return map_memory(bytes, MAP_PRIVATE);
}

byte_span memory_for(way by, std::size_t bytes) {
    if (by != way::shared) {
        return private_memory(bytes);
    }
    // It stays open, since a memfd has no other name by which to reopen it.
    const int file = os::checked(memfd_create("target", MFD_CLOEXEC), "memfd_create");
    must(ftruncate(file, static_cast<off_t>(bytes)), "ftruncate");
    return map_memory(bytes, MAP_SHARED, file);
}

byte_span system_v_memory(std::size_t bytes) {
    const int segment = os::checked(shmget(IPC_PRIVATE, bytes, 0600), "shmget");
    void* start = shmat(segment, nullptr, 0);
    shmctl(segment, IPC_RMID, nullptr);
    must(start == MAP_FAILED ? -1 : 0, "shmat");
    return {static_cast<std::byte*>(start), bytes};
}

byte_span heap_block(std::size_t bytes) {
    return heap_realloc({}, bytes);
}

byte_span mapped_heap_block(std::size_t bytes) {
    // Only what the heap has no room for gets a mapping.
    in_glibc<decltype(mallopt)>("mallopt")(M_MMAP_THRESHOLD, static_cast<int>(bytes));
    for (;;) {
        if (const byte_span block = heap_block(bytes); block.data() > sbrk(0)) {
            return block;
        }
    }
}

byte_span heap_realloc(byte_span block, std::size_t bytes) {
    void* start = in_glibc<decltype(realloc)>("realloc")(block.data(), bytes);
    must(start == nullptr ? -1 : 0, "realloc");
    return {static_cast<std::byte*>(start), bytes};
}

void heap_free(byte_span block) {
    in_glibc<decltype(free)>("free")(block.data());
}

byte_span whole_pages_around(byte_span bytes) {
    const std::size_t before = reinterpret_cast<std::uintptr_t>(bytes.data()) % page_bytes;
    const std::size_t count = (before + bytes.size() + page_bytes - 1) / page_bytes;
    return {bytes.data() - before, count * page_bytes};
}

bool is_mapped(const void* page) {
    unsigned char resident = 0;
    return mincore(const_cast<void*>(page), 1, &resident) == 0;
}

bool spin_until(byte_span bytes, std::byte value) {
    const auto last = live<std::byte>(bytes, bytes.size() - 1);
    const clock::time_point deadline = clock::now() + patience;
    while (last != value && clock::now() < deadline) {
    }
    return last == value;
}

void expect_separate_copies(byte_span bytes, const std::function<pid_t()>& split) {
    enum class stage { forked, parent_has_stored, child_saw_it, child_has_stored };
    auto& reached = shared_value<stage>();
    const std::vector<std::byte> before(bytes.begin(), bytes.end());
    const pid_t pid = os::checked(split(), "fork");
    if (pid == 0) {
        const bool separate = wait_until([&] { return reached == stage::parent_has_stored; }) &&
                              std::ranges::equal(bytes, before);
        fill(bytes, 12);
        reached = separate ? stage::child_has_stored : stage::child_saw_it;
        _exit(0);
    }
    fill(bytes, 11);
    reached = stage::parent_has_stored;
    EXPECT_EQ(child_process{pid}.wait(), 0);
    EXPECT_TRUE(wait_until([&] { return reached != stage::parent_has_stored; }));
    EXPECT_TRUE(reached == stage::child_has_stored) << "the child saw its parent's stores";
    EXPECT_TRUE(holds_pattern(bytes, 11));
}

scratch_file::scratch_file(std::size_t bytes)
    : _path(std::filesystem::temp_directory_path() / "uhca-test-XXXXXX"),
      _file(os::checked(mkostemp(_path.data(), O_CLOEXEC), "mkostemp")) {
    must(ftruncate(fd(), static_cast<off_t>(bytes)), "ftruncate");
}

scratch_file::~scratch_file() {
    unlink(_path.c_str());
}

void scratch_file::write(std::span<const std::byte> bytes, std::size_t offset) const {
    EXPECT_EQ(pwrite(fd(), bytes.data(), bytes.size(), offset), std::ssize(bytes));
}

std::vector<std::byte> scratch_file::contents() const {
    std::vector<std::byte> bytes(lseek(fd(), 0, SEEK_END));
    EXPECT_EQ(pread(fd(), bytes.data(), bytes.size(), 0), std::ssize(bytes));
    return bytes;
}

// Waits for its start, which maps memory and could fill a hole that the test is about to make.
idle_thread::idle_thread() {
    std::promise<void> started;
    const std::future<void> start = started.get_future();
    _thread = std::jthread{[started = std::move(started)](const std::stop_token& stop) mutable {
        std::mutex mutex;
        std::unique_lock lock{mutex};
        std::condition_variable_any never;
        started.set_value();
        never.wait(lock, stop, [] { return false; });
    }};
    EXPECT_EQ(start.wait_for(patience), std::future_status::ready);
}

os::unique_fd open_userfaultfd() {
    return os::unique_fd{static_cast<int>(unless_forbidden(
        syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY), "userfaultfd"))};
}

std::size_t entries_in(const std::filesystem::path& folder) {
    return std::distance(std::filesystem::directory_iterator{folder}, {});
}

// By key alone, since pids collide between namespaces.
region_status status_of(std::uint32_t key) {
    for (const process_status& process : status().processes) {
        for (const context_status& context : process.contexts) {
            for (const region_status& found : context.regions) {
                if (found.key == key) {
                    return found;
                }
            }
        }
    }
    return {.way = "absent"};
}

verdict reached_by(std::uint32_t key, way expected) {
    const region_status found = status_of(key);
    const bool mapped = expected == way::adopted || expected == way::shared;
    if (found.way != facts_of(expected).shown || (found.mapped_bytes != 0) != mapped ||
        found.why.empty()) {
        return testing::AssertionFailure()
               << "the way is " << found.way << ", not " << facts_of(expected).shown << ", with "
               << found.mapped_bytes << " bytes mapped: " << found.why;
    }
    return testing::AssertionSuccess();
}

verdict reached_by(const region& memory, way expected) {
    return reached_by(memory.remote().key, expected);
}

verdict forgotten(pid_t process) {
    if (!wait_until([&] { return status().process(process) == nullptr; })) {
        return testing::AssertionFailure() << "the fabric still lists process " << process;
    }
    return testing::AssertionSuccess();
}

target::target(const device& hca, way by, byte_span memory, unsigned access)
    : region(hca.pd(), memory, access) {
    EXPECT_TRUE(reached_by(*this, by));
}

daemon_paused::daemon_paused() {
    static const pid_t daemon = status().daemon_pid;
    _pid = daemon;
    // Stopped in the middle of its work, it could hold a claim.
    const auto state_is = [&](char wanted) {
        std::string line;
        std::getline(std::ifstream{"/proc/" + std::to_string(_pid) + "/stat"}, line);
        return line.at(line.rfind(')') + 2) == wanted;
    };
    EXPECT_TRUE(wait_until([&] { return state_is('S'); }));
    must(kill(_pid, SIGSTOP), "kill");
    EXPECT_TRUE(wait_until([&] { return state_is('T'); }));
}

daemon_paused::~daemon_paused() {
    kill(_pid, SIGCONT);
}

void station::post(ibv_wr_opcode opcode, std::size_t size, remote_memory remote) const {
    end.qp.post({.opcode = opcode,
                 .pieces = {end.memory.piece(0, size)},
                 .remote = remote,
                 .compare_add = 1});
}

ibv_wc_status station::perform(ibv_wr_opcode opcode, std::size_t size, remote_memory remote) const {
    post(opcode, size, remote);
    return end.cq.next().status;
}

void station::reconnect(const qp_address& other) const {
    end.qp.move_to(IBV_QPS_RESET);
    end.qp.connect(other, impatient);
}

void connect(const station& near, const remote_station& far) {
    near.reconnect(address_of(far));
    reconnect(far, near.end.qp.address());
}

void connect(const remote_station& one, const remote_station& other) {
    reconnect(one, address_of(other));
    reconnect(other, address_of(one));
}

remote_memory offer(const remote_station& owner, way by, std::size_t size) {
    return owner([=](station& self) { return self.memory.emplace(self.hca, by, size).remote(); });
}

ibv_wc_status rig::far_does(ibv_wr_opcode opcode, std::size_t size, remote_memory remote,
                            std::uint64_t seed) const {
    const ibv_wc_status result = far([=](station& self) {
        fill(self.bytes(size), seed);
        return self.perform(opcode, size, remote);
    });
    if (result != IBV_WC_SUCCESS) {
        connect(near, far);
    }
    return result;
}

verdict rig::far_holds(std::span<const std::byte> expected) const {
    const std::size_t size = expected.size();
    if (far([=](station& self) { return digest(self.bytes(size)); }) != digest(expected)) {
        return testing::AssertionFailure() << "the other process has different bytes";
    }
    return testing::AssertionSuccess();
}

verdict rig::far_reads(remote_memory remote, std::span<const std::byte> expected) const {
    if (const auto result = far_does(IBV_WR_RDMA_READ, expected.size(), remote)) {
        return testing::AssertionFailure() << "the read failed: " << ibv_wc_status_str(result);
    }
    return far_holds(expected);
}

verdict rig::works(const region& memory, std::uint64_t seed) const {
    fill(memory.bytes(), ~seed);
    if (verdict read = far_reads(memory.remote(), memory.bytes()); !read) {
        return read;
    }
    if (const auto result =
            far_does(IBV_WR_RDMA_WRITE, memory.bytes().size(), memory.remote(), seed)) {
        return testing::AssertionFailure() << "the write failed: " << ibv_wc_status_str(result);
    }
    return holds_pattern(memory.bytes(), seed);
}

} // namespace uhca::test
