// Promise 1: after fork parent and child have separate copies, and madvise, mremap, realloc, free
// and munmap behave as always, before deregistration or after.
#include "rig.h"
#include "support/settings.h"

#include <deque>
#include <fstream>
#include <list>
#include <pty.h>
#include <random>
#include <unistd.h>

namespace uhca::test {
namespace {

constexpr std::size_t size = 16 * page_bytes;
constexpr std::uint64_t original = 1; // the seed of what a call finds in its memory

// What has happened to the memory when the call is made. `never` checks the test itself.
struct history {
    const char* name;
    bool registers;
    bool starts_thread; // after the adoption
    bool deregisters;
};

constexpr std::array histories{
    history{"never_registered", false, false, false},
    history{"registered", true, false, false},
    history{"deregistered", true, false, true},
    history{"registered_then_threads", true, true, false},
    history{"threads_then_deregistered", true, true, true},
};

// Memory with such a history, full of the original pattern.
class subject {
public:
    subject(const history& past, byte_span all, byte_span registered) : bytes(all) {
        fill(bytes, original);
        if (past.registers) {
            _memory.emplace(_link.hca(), way::adopted, registered);
        }
        if (past.starts_thread) {
            _thread.emplace();
        }
        if (past.deregisters) {
            deregister();
        }
    }

    void deregister() { _memory.reset(); }

    // For calls that leave the memory where it is.
    void expect_key_to_work() const { EXPECT_TRUE(!_memory || _link.works(*_memory)); }

    // Deregistration must leave alone whatever is there by now.
    void expect_to_keep(byte_span later) {
        fill(later, 2);
        deregister();
        EXPECT_TRUE(holds_pattern(later, 2));
    }

    const byte_span bytes;

private:
    rig _link;
    std::optional<target> _memory;
    std::optional<idle_thread> _thread;
};

// Each test gets a mapping of `size` bytes, registered whole or in the middle only. Behind it lie
// as many bytes again that are reserved and inaccessible.
bool add_mapping_tests(const char* suite, const std::string& name, void (*body)(subject&)) {
    for (const history& past : histories) {
        add_test(suite, name + "/" + past.name, [=] {
            for (const std::size_t margin : {std::size_t{0}, page_bytes + 100}) {
                SCOPED_TRACE(margin == 0 ? "registered whole" : "registered in part");
                peer{[&](const channel&) {
                    const byte_span room = private_memory(page_bytes + (2 * size));
                    const byte_span bytes = room.subspan(page_bytes, size);
                    must(mprotect(room.data(), page_bytes, PROT_NONE), "mprotect");
                    must(mprotect(&room[page_bytes + size], size, PROT_NONE), "mprotect");
                    subject it{past, bytes, bytes.subspan(margin, size - (2 * margin))};
                    body(it);
                }}.join();
            }
        });
    }
    return true;
}

#define MAPPING_PROMISE(suite, name)                                                               \
    void suite##_##name(subject&);                                                                 \
    const bool suite##_##name##_added = add_mapping_tests(#suite, #name, suite##_##name);          \
    void suite##_##name(subject& it)

byte_span middle(byte_span bytes) {
    return bytes.subspan(4 * page_bytes, 4 * page_bytes);
}

// The original pattern, with zeros in the middle.
std::vector<std::byte> with_hole() {
    std::vector<std::byte> bytes = pattern(size, original);
    std::ranges::fill(middle(bytes), std::byte{});
    return bytes;
}

void advise(byte_span bytes, int advice) {
    must(madvise(bytes.data(), bytes.size(), advice), "madvise");
}

void protect(byte_span bytes, int protection) {
    must(mprotect(bytes.data(), bytes.size(), protection), "mprotect");
}

byte_span remap(byte_span bytes, std::size_t new_size, int flags, void* to = nullptr) {
    void* start = mremap(bytes.data(), bytes.size(), new_size, flags, to);
    must(start == MAP_FAILED ? -1 : 0, "mremap");
    return {static_cast<std::byte*>(start), new_size};
}

void in_child(const std::function<void()>& body) {
    peer{[&](const channel&) { body(); }}.join();
}

// Whether the kernel's VmFlags for the mapping at `address` include this one.
bool has_flag(const void* address, const std::string& flag) {
    const auto wanted = reinterpret_cast<std::uintptr_t>(address);
    std::ifstream maps{"/proc/self/smaps"};
    bool inside = false;
    for (std::string line; std::getline(maps, line);) {
        char* rest = nullptr;
        const std::uintptr_t start = std::strtoul(line.c_str(), &rest, 16);
        if (*rest == '-') {
            inside = start <= wanted && wanted < std::strtoul(rest + 1, nullptr, 16);
        } else if (inside && line.starts_with("VmFlags:")) {
            return line.find(" " + flag) != std::string::npos;
        }
    }
    throw std::runtime_error("nothing is mapped there");
}

// "After fork parent and child have separate copies."

MAPPING_PROMISE(promise1_fork_separates, fork) {
    expect_separate_copies(it.bytes, fork);
    it.expect_key_to_work();
    expect_separate_copies(it.bytes, fork);
}

MAPPING_PROMISE(promise1_fork_separates, fork_without_handlers) {
    expect_separate_copies(it.bytes, _Fork);
    it.expect_key_to_work();
}

// glibc's own calls of fork pass no wrapper.
MAPPING_PROMISE(promise1_fork_separates, forkpty) {
    int terminal = -1;
    expect_separate_copies(it.bytes, [&] { return forkpty(&terminal, nullptr, nullptr, nullptr); });
}

// The parent ends at once, and the fabric frees all that it had.
PROMISE(promise1_fork_separates, daemon) {
    peer parent{[](const channel& test) {
        const device hca;
        const target memory{hca, way::adopted, size};
        fill(memory.bytes(), original);
        must(daemon(1, 1), "daemon");
        test.await();
        test.send(static_cast<bool>(holds_pattern(memory.bytes(), original)));
        _exit(0);
    }};
    parent.join();
    EXPECT_TRUE(forgotten(parent.pid()));
    parent.notify();
    EXPECT_TRUE(parent.receive<bool>());
}

PROMISE_BY(private_ways, promise1_fork_separates, a_remote_write_reaches_only_the_parent) {
    const rig link;
    target memory{link.hca(), by};
    ASSERT_TRUE(link.works(memory, original));
    peer child{[&](const channel& parent) {
        parent.await();
        EXPECT_TRUE(holds_pattern(memory.bytes(), original));
    }};
    EXPECT_TRUE(reached_by(memory, by));
    EXPECT_TRUE(link.works(memory, 2));
    memory.deregister();
    child.notify();
    child.join();
}

PROMISE_BY(private_ways, promise1_fork_separates, a_childs_memory_calls_leave_the_parent_alone) {
    const rig link;
    const target memory{link.hca(), by, size};
    fill(memory.bytes(), original);
    in_child([&] {
        advise(middle(memory.bytes()), MADV_DONTNEED);
        EXPECT_TRUE(same_bytes(memory.bytes(), with_hole()));
        const rig own;
        EXPECT_TRUE(own.works(target{own.hca(), by, memory.bytes()}));
        must(munmap(memory.bytes().data(), size), "munmap");
    });
    EXPECT_TRUE(holds_pattern(memory.bytes(), original));
    EXPECT_TRUE(link.works(memory));
}

MAPPING_PROMISE(promise1_fork_separates, dontfork) {
    advise(middle(it.bytes), MADV_DONTFORK);
    const auto expect_hole = [&] {
        in_child([&] {
            EXPECT_FALSE(is_mapped(middle(it.bytes).data()));
            EXPECT_TRUE(is_mapped(&it.bytes[3 * page_bytes]));
        });
    };
    expect_hole();
    it.expect_key_to_work();
    it.deregister();
    expect_hole();
    advise(middle(it.bytes), MADV_DOFORK);
    expect_separate_copies(it.bytes, fork);
}

// Whatever way the memory takes, advice from before registration outlasts it.
PROMISE(promise1_fork_separates, earlier_advice_is_kept) {
    const rig link;
    for (const auto& [advice, flag] : {std::pair{MADV_DONTFORK, "dc"},
                                       {MADV_WIPEONFORK, "wf"},
                                       {MADV_DONTDUMP, "dd"},
                                       {MADV_NOHUGEPAGE, "nh"}}) {
        const byte_span bytes = private_memory(size);
        advise(middle(bytes), advice);
        region memory{link.pd(), bytes};
        for (int look = 0; look < 2; ++look) {
            EXPECT_TRUE(has_flag(middle(bytes).data(), flag)) << flag << ", look " << look;
            EXPECT_FALSE(has_flag(bytes.data(), flag)) << flag << ", look " << look;
            EXPECT_FALSE(has_flag(&bytes.back(), flag)) << flag << ", look " << look;
            memory.deregister();
        }
    }
}

// It marks each region MADV_DONTFORK from registration to deregistration, unless libibverbs knows
// that the kernel has no need of that.
PROMISE(promise1_fork_separates, ibv_fork_init) {
    must(ibv_fork_init(), "ibv_fork_init");
    const rig link;
    target memory{link.hca(), way::adopted, size};
    ASSERT_EQ(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
    in_child([&] { EXPECT_FALSE(is_mapped(memory.bytes().data())); });
    EXPECT_TRUE(reached_by(memory, way::adopted));
    EXPECT_TRUE(link.works(memory));
    memory.deregister();
    expect_separate_copies(memory.bytes(), fork);
}

// "madvise, mremap, realloc, free and munmap behave as always, before deregistration or after."

MAPPING_PROMISE(promise1_calls_behave_as_always, madvise_dontneed) {
    advise(middle(it.bytes), MADV_DONTNEED);
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
    it.expect_key_to_work();
    advise(it.bytes, MADV_DONTNEED);
    it.deregister();
    EXPECT_TRUE(all_zero(it.bytes));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, madvise_free) {
    advise(middle(it.bytes), MADV_FREE);
    std::ranges::fill(middle(it.bytes), std::byte{});
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
    it.expect_key_to_work();
}

MAPPING_PROMISE(promise1_calls_behave_as_always, madvise_wipeonfork) {
    advise(middle(it.bytes), MADV_WIPEONFORK);
    for (int look = 0; look < 2; ++look) {
        in_child([&] { EXPECT_TRUE(same_bytes(it.bytes, with_hole())); });
        EXPECT_TRUE(holds_pattern(it.bytes, original));
        it.deregister();
    }
}

// It is for shared memory, which adopted pages secretly are.
MAPPING_PROMISE(promise1_calls_behave_as_always, madvise_remove) {
    EXPECT_EQ(madvise(middle(it.bytes).data(), page_bytes, MADV_REMOVE), -1);
    EXPECT_TRUE(holds_pattern(it.bytes, original));
}

void expect_grown(subject& it, byte_span grown) {
    EXPECT_TRUE(holds_pattern(grown.first(size), original));
    EXPECT_TRUE(all_zero(grown.subspan(size)));
    it.expect_to_keep(grown);
    expect_separate_copies(grown, fork);
    advise(grown, MADV_DONTNEED);
    EXPECT_TRUE(all_zero(grown));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_grows_in_place) {
    must(munmap(it.bytes.data() + size, size), "munmap");
    expect_grown(it, remap(it.bytes, 2 * size, 0));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_grows_by_moving) {
    const byte_span grown = remap(it.bytes, 8 * size, MREMAP_MAYMOVE);
    EXPECT_FALSE(is_mapped(middle(it.bytes).data()));
    expect_grown(it, grown);
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_moves) {
    const byte_span moved =
        remap(it.bytes, size, MREMAP_MAYMOVE | MREMAP_FIXED, it.bytes.data() + size);
    expect_grown(it, moved);
    EXPECT_FALSE(is_mapped(middle(it.bytes).data()));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_moves_a_part_and_leaves_zeros) {
    const byte_span part = middle(it.bytes);
    const byte_span moved = remap(part, part.size(), MREMAP_MAYMOVE | MREMAP_DONTUNMAP);
    it.deregister();
    std::vector<std::byte> before = pattern(size, original);
    EXPECT_TRUE(same_bytes(moved, middle(before)));
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_shrinks_and_grows_again) {
    const byte_span half = remap(it.bytes, size / 2, 0);
    EXPECT_FALSE(is_mapped(&it.bytes[size / 2]));
    const byte_span again = remap(half, size, MREMAP_MAYMOVE);
    EXPECT_TRUE(holds_pattern(again.first(size / 2), original));
    EXPECT_TRUE(all_zero(again.last(size / 2)));
    it.expect_to_keep(again);
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mremap_moves_other_memory_onto_it) {
    const byte_span part = middle(it.bytes);
    remap(private_memory(part.size()), part.size(), MREMAP_MAYMOVE | MREMAP_FIXED, part.data());
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
    it.expect_to_keep(it.bytes);
}

MAPPING_PROMISE(promise1_calls_behave_as_always, munmap) {
    must(munmap(it.bytes.data(), size), "munmap");
    const byte_span fresh =
        map_memory(size, MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1, it.bytes.data());
    EXPECT_TRUE(all_zero(fresh));
    it.expect_to_keep(fresh);
}

MAPPING_PROMISE(promise1_calls_behave_as_always, munmap_of_a_part) {
    const byte_span part = middle(it.bytes);
    must(munmap(part.data(), part.size()), "munmap");
    it.deregister();
    map_memory(part.size(), MAP_PRIVATE | MAP_FIXED_NOREPLACE, -1, part.data());
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
    expect_separate_copies(it.bytes, fork);
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mmap_fixed) {
    const byte_span part = middle(it.bytes);
    const scratch_file file{part.size()};
    map_memory(part.size(), MAP_SHARED | MAP_FIXED, file.fd(), part.data());
    EXPECT_TRUE(same_bytes(it.bytes, with_hole()));
    it.expect_to_keep(it.bytes);
    fill(part, 3);
    EXPECT_TRUE(holds_pattern(file.contents(), 3));
}

MAPPING_PROMISE(promise1_calls_behave_as_always, mprotect) {
    for (const int protection : {PROT_READ, PROT_NONE}) {
        protect(middle(it.bytes), protection);
        if (protection == PROT_NONE) {
            it.deregister();
        }
        EXPECT_FALSE(has_flag(middle(it.bytes).data(), "wr"));
        EXPECT_EQ(has_flag(middle(it.bytes).data(), "rd"), protection == PROT_READ);
        EXPECT_TRUE(has_flag(&it.bytes[3 * page_bytes], "wr"));
        protect(middle(it.bytes), PROT_READ | PROT_WRITE);
        EXPECT_TRUE(holds_pattern(it.bytes, original));
        it.expect_key_to_work();
        fill(it.bytes, original);
    }
}

// mlock2, since the sanitizers make mlock do nothing.
MAPPING_PROMISE(promise1_calls_behave_as_always, mlock) {
    const byte_span part = middle(it.bytes);
    must(mlock2(part.data(), part.size(), MLOCK_ONFAULT), "mlock2");
    it.expect_key_to_work();
    expect_separate_copies(it.bytes, fork);
    it.deregister();
    EXPECT_TRUE(has_flag(part.data(), "lo"));
    EXPECT_FALSE(has_flag(&it.bytes[3 * page_bytes], "lo"));
}

// glibc's allocator makes its system calls past every wrapper. Programs such as UCX round a block
// out to whole pages, and so register the allocator's own header too.
bool add_heap_tests(const std::string& name, byte_span (*allocate)(std::size_t),
                    void (*body)(subject&)) {
    for (const history& past : histories) {
        add_test("promise1_calls_behave_as_always", name + "/" + past.name, [=] {
            for (const bool rounded : {false, true}) {
                SCOPED_TRACE(rounded ? "registered with its header" : "registered exactly");
                in_child([&] {
                    const byte_span block = allocate(size);
                    subject it{past, block, rounded ? whole_pages_around(block) : block};
                    body(it);
                });
            }
        });
    }
    return true;
}

void expect_realloc_to_work(subject& it) {
    byte_span block = heap_realloc(it.bytes, 64 * size);
    EXPECT_TRUE(holds_pattern(block.first(size), original));
    expect_separate_copies(block, fork);
    it.expect_to_keep(block);
    block = heap_realloc(heap_realloc(block, size / 2), 2 * size);
    EXPECT_TRUE(holds_pattern(block.first(size / 2), 2));
    heap_free(block);
}

void expect_shrinking_to_work(subject& it) {
    const byte_span block = heap_realloc(heap_realloc(it.bytes, size / 2), size);
    EXPECT_TRUE(holds_pattern(block.first(size / 2), original));
    it.expect_to_keep(block);
}

void expect_free_to_work(subject& it) {
    heap_free(it.bytes);
    const byte_span next = heap_block(size);
    expect_separate_copies(next, fork);
    it.expect_to_keep(next);
    heap_free(next);
}

const bool heap_tests_added = [] {
    for (const auto& [name, body] : {std::pair{"realloc_grows", &expect_realloc_to_work},
                                     {"realloc_shrinks", &expect_shrinking_to_work},
                                     {"free", &expect_free_to_work}}) {
        add_heap_tests(name + std::string{"_below_the_break"}, heap_block, body);
        add_heap_tests(name + std::string{"_a_mapped_block"}, mapped_heap_block, body);
    }
    return true;
}();

// As when free() trims the heap, and the heap grows again. calloc relies on the zeros.
PROMISE(promise1_calls_behave_as_always, the_break_falls_and_rises) {
    const device hca;
    // Room below the break, so that the allocator has no need to move it meanwhile.
    const std::array room{heap_block(size), heap_block(size), heap_block(size), heap_block(size)};
    std::ranges::for_each(std::span{room}.first(3), heap_free);
    constexpr std::intptr_t step = 2 * size;
    const byte_span top{static_cast<std::byte*>(sbrk(step)), step};
    fill(top, original);
    region memory{hca.pd(), top.last(size)};
    ASSERT_EQ(sbrk(0), top.data() + step) << "the heap grew meanwhile";
    EXPECT_TRUE(reached_by(memory, way::adopted));
    sbrk(-step);
    ASSERT_EQ(sbrk(step), top.data());
    EXPECT_TRUE(all_zero(top.last(size)));
    fill(top, 2);
    memory.deregister();
    EXPECT_TRUE(holds_pattern(top, 2));
}

// Random calls on overlapping regions, against a plain copy of what the memory should hold.
class random_walk {
public:
    explicit random_walk(std::uint64_t seed) : _random(seed) {}

    void run(int steps, bool with_thread) {
        _regions.emplace_back(_link.pd(), _bytes.subspan(page_bytes, size));
        EXPECT_TRUE(reached_by(_regions.back(), way::adopted));
        std::optional<idle_thread> second;
        for (int n = 0; n < steps && !testing::Test::HasFailure(); ++n) {
            if (with_thread && n == steps / 3) {
                second.emplace();
            }
            const auto& [name, action] = actions.at(below(actions.size()));
            SCOPED_TRACE("step " + std::to_string(n) + ": " + name);
            (this->*action)();
            EXPECT_TRUE(same_bytes(_bytes, _model));
        }
        _regions.clear();
        _revoked.clear();
        EXPECT_TRUE(same_bytes(_bytes, _model));
        expect_separate_copies(_bytes, fork);
    }

private:
    static constexpr std::size_t page_count = 48;

    std::size_t below(std::size_t limit) { return _random() % limit; }

    byte_span part_of(byte_span whole) {
        const std::size_t offset = below(whole.size());
        return whole.subspan(offset, 1 + below(std::min(whole.size() - offset, size / 2)));
    }
    byte_span some_pages() { return whole_pages_around(part_of(_bytes)); }
    byte_span model_of(byte_span part) {
        return byte_span{_model}.subspan(part.data() - _bytes.data(), part.size());
    }
    std::list<region>::iterator some_region() {
        if (_regions.empty()) {
            enrol();
        }
        return std::next(_regions.begin(), static_cast<long>(below(_regions.size())));
    }

    void enrol() {
        _regions.emplace_back(_link.pd(), below(2) == 0 ? some_pages() : part_of(_bytes));
    }
    void deregister() {
        _regions.erase(some_region());
        if (!_revoked.empty()) {
            _revoked.pop_front();
        }
    }
    void store() {
        const byte_span part = part_of(_bytes);
        fill(part, _random());
        std::ranges::copy(part, model_of(part).begin());
    }
    void write_and_read() {
        const region& memory = *some_region();
        const byte_span part = part_of(memory.bytes());
        const std::uint64_t seed = _random();
        EXPECT_EQ(_link.far_does(IBV_WR_RDMA_WRITE, part.size(),
                                 memory.remote(part.data() - memory.bytes().data()), seed),
                  IBV_WC_SUCCESS);
        fill(model_of(part), seed);
        EXPECT_TRUE(_link.far_reads(memory.remote(), model_of(memory.bytes())));
    }
    void discard() {
        const byte_span part = some_pages();
        advise(part, MADV_DONTNEED);
        std::ranges::fill(model_of(part), std::byte{});
    }
    void protect_briefly() {
        const byte_span part = some_pages();
        protect(part, below(2) == 0 ? PROT_READ : PROT_NONE);
        protect(part, PROT_READ | PROT_WRITE);
    }
    void fork_child() {
        in_child([&] {
            EXPECT_TRUE(same_bytes(_bytes, _model));
            fill(_bytes, 0);
        });
    }
    void replace() {
        const byte_span part = some_pages();
        map_memory(part.size(), MAP_PRIVATE | MAP_FIXED, -1, part.data());
        std::ranges::fill(model_of(part), std::byte{});
        expect_keys_to_stop(part);
    }
    // One page, which always lies in one mapping.
    void move_away_and_back() {
        const byte_span page = some_pages().first(page_bytes);
        constexpr int flags = MREMAP_MAYMOVE | MREMAP_FIXED;
        const byte_span away = remap(page, page_bytes, flags, private_memory(page_bytes).data());
        remap(away, page_bytes, flags, page.data());
        expect_keys_to_stop(page);
    }

    void expect_keys_to_stop(byte_span gone) {
        for (auto next = _regions.begin(); next != _regions.end();) {
            const auto memory = next++;
            std::byte* start = memory->bytes().data();
            std::byte* first = std::max(start, gone.data());
            if (first < std::min(start + memory->bytes().size(), gone.data() + gone.size())) {
                EXPECT_EQ(_link.far_does(IBV_WR_RDMA_WRITE, 1, memory->remote(first - start)),
                          IBV_WC_REM_ACCESS_ERR);
                _revoked.splice(_revoked.end(), _regions, memory);
            }
        }
    }

    using action_type = std::pair<const char*, void (random_walk::*)()>;
    static constexpr std::array<action_type, 12> actions{{
        {"register", &random_walk::enrol},
        {"register", &random_walk::enrol},
        {"register", &random_walk::enrol},
        {"deregister", &random_walk::deregister},
        {"store", &random_walk::store},
        {"RDMA", &random_walk::write_and_read},
        {"RDMA", &random_walk::write_and_read},
        {"madvise", &random_walk::discard},
        {"mprotect", &random_walk::protect_briefly},
        {"fork", &random_walk::fork_child},
        {"mmap", &random_walk::replace},
        {"mremap", &random_walk::move_away_and_back},
    }};

    std::mt19937_64 _random;
    rig _link;
    byte_span _bytes = private_memory(page_count * page_bytes);
    std::vector<std::byte> _model{_bytes.begin(), _bytes.end()};
    std::list<region> _regions;
    std::list<region> _revoked;
};

PROMISE(promise1_calls_behave_as_always, in_any_order) {
    for (int walk = 0; walk < rounds(6) && !testing::Test::HasFailure(); ++walk) {
        SCOPED_TRACE("walk " + std::to_string(walk));
        in_child([&] { random_walk{seed() + walk}.run(150, walk % 2 == 1); });
    }
}

} // namespace
} // namespace uhca::test
