// Every control verb, timed alone, beside 0, 1,000 and 10,000 live QPs and as many MRs. No cost
// should depend on that number.
#include "os/pages.h"
#include "support/peer.h"
#include "support/status.h"
#include "support/verbs.h"
#include "timing.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <fstream>

namespace uhca::micro {
namespace {

using namespace test;
using benchmark::State;

struct footprint {
    explicit footprint(pid_t process) {
        const std::filesystem::path folder = "/proc/" + std::to_string(process);
        std::ifstream maps{folder / "maps"};
        mappings = std::count(std::istreambuf_iterator{maps}, {}, '\n');
        descriptors = std::distance(std::filesystem::directory_iterator{folder / "fd"}, {});
    }

    std::ptrdiff_t mappings;
    std::ptrdiff_t descriptors;
};

// Connected QPs, and registrations that each have a page of their own with a gap after it.
class crowd {
public:
    explicit crowd(std::size_t size) : _memory(2 * (size + 1) * page_bytes) {
        while (_qps.size() < size) {
            const queue_pair& added = _qps.emplace_back(hca.pd(), cq.get(), cq.get());
            added.connect(added.address());
        }
        _with_qps = {footprint{getpid()}, footprint{_daemon}};
        while (_regions.size() < size) {
            _regions.emplace_back(
                hca.pd(), _memory.span().subspan(2 * _regions.size() * page_bytes, page_bytes));
        }
    }

    [[nodiscard]] std::size_t size() const { return _qps.size(); }

    // What its QPs, and then its MRs, have added to this process and to the daemon.
    void report_growth(State& state) const {
        const auto report = [&state](const std::string& name, footprint from, footprint to) {
            state.counters[name + "_maps"] = static_cast<double>(to.mappings - from.mappings);
            state.counters[name + "_fds"] = static_cast<double>(to.descriptors - from.descriptors);
        };
        report("qp", _empty[0], _with_qps[0]);
        report("mr", _with_qps[0], footprint{getpid()});
        report("daemon_qp", _empty[1], _with_qps[1]);
        report("daemon_mr", _with_qps[1], footprint{_daemon});
    }

    device hca;
    completion_queue cq{hca};

private:
    pid_t _daemon = status().daemon_pid;
    std::array<footprint, 2> _empty{footprint{getpid()}, footprint{_daemon}};
    std::array<footprint, 2> _with_qps = _empty;
    pages _memory;
    std::deque<queue_pair> _qps;
    std::deque<region> _regions;
};

// Kept from one benchmark to the next, since 10,000 take seconds to make.
const crowd& crowd_of(std::size_t size) {
    // At exit the libraries that would destroy it may have gone, so it is left to the daemon.
    static auto& kept = *new std::optional<crowd>;
    if (!kept || kept->size() != size) {
        kept.emplace(size);
    }
    return *kept;
}

// Each case runs one iteration.
using verb_case = std::function<void(State&, const crowd&)>;
using case_list = std::vector<std::pair<std::string, verb_case>>;

// Adds the verbs that create and destroy whatever `make` returns.
template <typename Make>
void add_life(case_list& cases, const char* create, const char* destroy, Make make) {
    using holder = std::optional<std::invoke_result_t<Make, const crowd&>>;
    cases.emplace_back(create, [make](State& state, const crowd& among) {
        holder made;
        time_only(state, [&] { made.emplace(make(among)); });
    });
    cases.emplace_back(destroy, [make](State& state, const crowd& among) {
        holder made{make(among)};
        time_only(state, [&] { made.reset(); });
    });
}

// Adds a verb that acts on whatever `make` returns.
template <typename Make, typename Verb>
void add_use(case_list& cases, const char* name, Make make, Verb verb) {
    cases.emplace_back(name, [make, verb](State& state, const crowd& among) {
        const auto& object = make(among);
        time_only(state, [&] { verb(object); });
    });
}

queue_pair new_qp(const crowd& among, ibv_qp_type type = IBV_QPT_RC) {
    return {among.hca.pd(), among.cq.get(), among.cq.get(), {.type = type}};
}

void add_device_verbs(case_list& cases) {
    add_life(cases, "open_device", "close_device",
             [](const crowd& among) { return own(ibv_open_device(among.hca.context()->device)); });
    add_life(cases, "alloc_pd", "dealloc_pd",
             [](const crowd& among) { return own(ibv_alloc_pd(among.hca.context())); });
    add_life(cases, "create_ah", "destroy_ah",
             [](const crowd& among) { return among.hca.address_handle(1); });
    const auto hca = [](const crowd& among) -> const device& { return among.hca; };
    add_use(cases, "query_device", hca, [](const device& it) { std::ignore = it.attributes(); });
    add_use(cases, "query_port", hca, [](const device& it) { std::ignore = it.port(); });
    add_use(cases, "query_gid", hca, [](const device& it) { std::ignore = it.gid(); });
    add_use(cases, "query_pkey", hca, [](const device& it) {
        __be16 key = 0;
        must(ibv_query_pkey(it.context(), 1, 0, &key), "ibv_query_pkey");
    });
}

void add_memory_verbs(case_list& cases) {
    const auto memory = std::make_shared<pages>(16 * page_bytes);
    fill(memory->span(), 1);
    add_life(cases, "reg_mr_64B", "dereg_mr_64B", [memory](const crowd& among) {
        return region{among.hca.pd(), memory->span().first(64)};
    });
    add_life(cases, "reg_mr_64KiB", "dereg_mr_64KiB",
             [memory](const crowd& among) { return region{among.hca.pd(), memory->span()}; });
    add_life(cases, "alloc_mw", "dealloc_mw",
             [](const crowd& among) { return own(ibv_alloc_mw(among.hca.pd(), IBV_MW_TYPE_1)); });
}

void add_queue_verbs(case_list& cases) {
    add_life(cases, "create_comp_channel", "destroy_comp_channel",
             [](const crowd& among) { return own(ibv_create_comp_channel(among.hca.context())); });
    const auto cq = [](const crowd& among) { return completion_queue{among.hca}; };
    add_life(cases, "create_cq", "destroy_cq", cq);
    add_use(cases, "resize_cq", cq, [](const completion_queue& it) {
        must(ibv_resize_cq(it.get(), 1000), "ibv_resize_cq");
    });
    const auto srq = [](const crowd& among) { return shared_receive_queue{among.hca.pd()}; };
    add_life(cases, "create_srq", "destroy_srq", srq);
    add_use(cases, "query_srq", srq, [](const auto& it) { std::ignore = it.query(); });
    add_use(cases, "modify_srq", srq, [](const auto& it) {
        ibv_srq_attr limit{.srq_limit = 1};
        must(ibv_modify_srq(it.get(), &limit, IBV_SRQ_LIMIT), "ibv_modify_srq");
    });
}

void add_qp_verbs(case_list& cases) {
    const auto qp = [](const crowd& among) { return new_qp(among); };
    add_life(cases, "create_qp", "destroy_qp", qp);
    add_use(cases, "query_qp", qp, [](const queue_pair& it) { std::ignore = it.query(); });

    const std::vector<std::pair<const char*, ibv_qp_state>> walk{
        {"modify_qp_init", IBV_QPS_INIT},
        {"modify_qp_rtr", IBV_QPS_RTR},
        {"modify_qp_rts", IBV_QPS_RTS},
        {"modify_qp_error", IBV_QPS_ERR},
        {"modify_qp_reset", IBV_QPS_RESET}};
    for (std::size_t timed = 0; timed < walk.size(); ++timed) {
        cases.emplace_back(walk[timed].first, [walk, timed](State& state, const crowd& among) {
            const queue_pair it = new_qp(among);
            const qp_address self = it.address();
            for (std::size_t step = 0; step < timed; ++step) {
                it.modify(it.step_to(walk[step].second, self));
            }
            const qp_change change = it.step_to(walk[timed].second, self);
            time_only(state, [&] { it.modify(change); });
        });
    }

    add_use(
        cases, "attach_and_detach_mcast",
        [](const crowd& among) { return new_qp(among, IBV_QPT_UD); },
        [](const queue_pair& it) {
            const ibv_gid group{{0xff, 0x12}};
            must(ibv_attach_mcast(it.get(), &group, 0xc001), "ibv_attach_mcast");
            must(ibv_detach_mcast(it.get(), &group, 0xc001), "ibv_detach_mcast");
        });
}

// The most that the machine's use of memory rises. Only the machine's counts include a memfd's
// unmapped pages. A process watches, because a second thread would stop adoption.
class memory_watch {
public:
    memory_watch()
        : _watcher([this](const channel& parent) {
              parent.await(std::chrono::hours{1});
              const std::int64_t before = kib_in_use();
              parent.notify();
              while (true) {
                  _peak_kib->store(std::max(_peak_kib->load(), kib_in_use() - before));
                  std::this_thread::sleep_for(std::chrono::milliseconds{1});
              }
          }) {}

    void start() const {
        _watcher.notify();
        _watcher.await();
    }
    [[nodiscard]] double peak_mib() const { return static_cast<double>(*_peak_kib) / 1024; }

private:
    static std::int64_t kib_in_use() {
        std::ifstream counts{"/proc/meminfo"};
        std::int64_t total = 0;
        for (std::string word; counts >> word;) {
            if (std::int64_t kib = 0;
                (word == "AnonPages:" || word == "Shmem:" || word == "PageTables:") &&
                counts >> kib) {
                total += kib;
            }
        }
        return total;
    }

    static std::atomic<std::int64_t>* shared_count() {
        static std::byte* const page =
            os::map_pages(0, page_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
        return new (page) std::atomic<std::int64_t>;
    }

    std::atomic<std::int64_t>* _peak_kib = shared_count();
    peer _watcher;
};

// Of memory that is in use. Deregistration is a counter, in seconds.
void registration(State& state) {
    const device& hca = crowd_of(0).hca;
    const memory_watch watch; // first, or its fork would keep a copy of the pages
    const pages memory{static_cast<std::size_t>(state.range(0))};
    std::ranges::fill(memory.span(), std::byte{1});
    watch.start();
    std::chrono::duration<double> undoing{};
    while (state.KeepRunning()) {
        std::optional<region> made;
        time_only(state, [&] { made.emplace(hca.pd(), memory.span()); });
        const auto start = clock::now();
        made.reset();
        undoing += clock::now() - start;
    }
    state.SetBytesProcessed(state.iterations() * state.range(0));
    state.counters["dereg"] = {undoing.count(), benchmark::Counter::kAvgIterations};
    state.counters["extra_MiB"] = watch.peak_mib();
}
BENCHMARK(registration)
    ->ArgName("bytes")
    ->RangeMultiplier(16)
    ->Range(page_bytes, std::int64_t{4} << 30)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns what is registered
bool register_verbs() {
    setenv("UHCA_BIN", UHCA_BUILT_COMMAND, 0); // for status()
    case_list cases;
    add_device_verbs(cases);
    add_memory_verbs(cases);
    add_queue_verbs(cases);
    add_qp_verbs(cases);
    for (const std::size_t live : {0, 1000, 10000}) {
        const std::string suffix = "/live:" + std::to_string(live);
        benchmark::RegisterBenchmark(("growth" + suffix).c_str(),
                                     [live](State& state) {
                                         while (state.KeepRunning()) {
                                             crowd_of(live).report_growth(state);
                                         }
                                     })
            ->Iterations(1)
            ->Unit(benchmark::kMillisecond);
        for (const auto& [name, run] : cases) {
            // A fixed count, since the untimed steps can cost a thousand times the timed one.
            benchmark::RegisterBenchmark((name + suffix).c_str(),
                                         [live, run](State& state) {
                                             const crowd& among = crowd_of(live);
                                             while (state.KeepRunning()) {
                                                 run(state, among);
                                             }
                                         })
                ->Iterations(50)
                ->UseManualTime()
                ->Unit(benchmark::kMicrosecond);
        }
    }
    return true;
}
[[maybe_unused]] const bool registered = register_verbs();
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

} // namespace
} // namespace uhca::micro
