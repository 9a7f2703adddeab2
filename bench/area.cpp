#include "area.h"

#include "device.h"
#include "installation.h"
#include "os/pages.h"
#include "shape.h"

#include <cstring>
#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/stat.h>

namespace uhca::bench {
namespace {

using storage = std::shared_ptr<std::byte>;

// Filling more than the machine has would bring the OOM killer, not an error.
void check_fits_memory(std::uint64_t bytes) {
    const std::uint64_t installed = sysconf(_SC_PHYS_PAGES) * os::page_size();
    if (bytes > installed / 4) {
        throw std::runtime_error(fmt::format("a buffer of {} MiB is over a quarter of this "
                                             "machine's memory; lower -s, -q, -t or -r",
                                             bytes >> 20));
    }
}

storage owning(void* allocated) {
    return {static_cast<std::byte*>(made(allocated, "cannot allocate the buffers")), std::free};
}

storage on_hugepages(std::uint64_t& bytes) {
    const char* failure = "cannot get hugepages (see vm.nr_hugepages)";
    const auto file = std::make_shared<os::unique_fd>(
        os::checked(memfd_create("uhca-bench", MFD_HUGETLB | MFD_CLOEXEC), failure));
    struct stat status{};
    os::checked(fstat(file->get(), &status), failure);
    bytes = round_up(bytes, status.st_blksize);
    os::checked(ftruncate(file->get(), static_cast<off_t>(bytes)), failure);
    void* mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->get(), 0);
    if (mapped == MAP_FAILED) {
        os::fail(errno, failure);
    }
    return {static_cast<std::byte*>(mapped), [file, bytes](void* start) { munmap(start, bytes); }};
}

// May round `bytes` up.
storage allocate(memory_source source, std::uint64_t& bytes) {
    if (source == memory_source::hugepages) {
        return on_hugepages(bytes);
    }
    if (source == memory_source::heap) {
        const storage block = owning(std::malloc(bytes + 1));
        return {block, block.get() + 1}; // NOLINT(performance-no-automatic-move): used twice
    }
    bytes = os::page_ceiling(bytes);
    return owning(std::aligned_alloc(os::page_size(), bytes));
}

area from_pool(ibv_pd* domain, std::uint64_t bytes, int access) {
    void* module = dlopen(pool_module().c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = module == nullptr ? nullptr : dlsym(module, pool_entry_name);
    if (entry == nullptr) {
        throw std::runtime_error(fmt::format("--mempool needs DPDK: {}", dlerror()));
    }
    area result;
    reinterpret_cast<pool_entry*>(entry)(domain, bytes, access, result);
    std::memset(result.bytes, 0, bytes);
    return result;
}

} // namespace

area make_area(memory_source source, ibv_pd* domain, std::uint64_t bytes, int access) {
    check_fits_memory(bytes);
    if (source == memory_source::mempool) {
        return from_pool(domain, bytes, access);
    }
    const storage memory = allocate(source, bytes);
    std::memset(memory.get(), 0, bytes);
    ibv_mr* region = made(ibv_reg_mr(domain, memory.get(), bytes, access),
                          fmt::format("cannot register {} bytes", bytes));
    return {memory.get(), region->lkey, region->rkey,
            std::shared_ptr<ibv_mr>{region, [memory](ibv_mr* done) { ibv_dereg_mr(done); }}};
}

} // namespace uhca::bench
