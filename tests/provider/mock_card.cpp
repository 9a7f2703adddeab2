#include "provider/mock_card.h"

#include "driver/trapped_uar.h"

#include <cstdarg>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <fmt/format.h>
#include <fstream>
#include <linux/netlink.h>
#include <rdma/mthca-abi.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

namespace uhca::test {
namespace {

namespace fs = std::filesystem;

// The last is the one that sysfs shows.
constinit std::array<mock_driver*, 2> plugged{};

// libibverbs reads SYSFS_PATH once, so one folder serves the whole process.
class sysfs_folder {
public:
    sysfs_folder() : _path(fs::temp_directory_path() / "uhca-mock-XXXXXX") {
        must(mkdtemp(_path.data()) == nullptr ? -1 : 0, "mkdtemp");
        setenv("SYSFS_PATH", _path.c_str(), 1);
    }
    ~sysfs_folder() {
        std::error_code ignored;
        fs::remove_all(_path, ignored);
    }

    // Each device has a new name, so that libibverbs looks for its provider afresh.
    void show_only(const card_options& card) {
        const std::string node = fmt::format("infiniband_verbs/uverbs{}/", ++_devices);
        fs::remove_all(_path + "/class");
        put("infiniband/mthca0/node_type", "1: CA");
        put("infiniband_verbs/abi_version", "6");
        put(node + "ibdev", "mthca0");
        put(node + "dev", "0:0");
        put(node + "abi_version", "1");
        put("infiniband/mthca0/device/modalias",
            fmt::format("pci:v{:08X}d{:08X}sv00000000sd00000000bc0Csc06i00", card.vendor,
                        card.device_id));
    }

private:
    void put(const std::string& name, const std::string& text) const {
        const fs::path file = fs::path{_path} / "class" / name;
        fs::create_directories(file.parent_path());
        std::ofstream{file} << text << '\n';
    }

    std::string _path;
    unsigned _devices = 0;
};

card_options with_device_id(card_options card) {
    if (card.device_id == 0) {
        card.device_id = card.chip == hw::chip::tavor ? 0x5a44 : 0x6282;
    }
    return card;
}

// Keeps the end to write to, and returns the provider's.
std::uint32_t open_pipe(os::unique_fd& kept) {
    std::array<int, 2> ends{};
    must(pipe(ends.data()), "pipe");
    kept = os::unique_fd{ends[1]};
    return static_cast<std::uint32_t>(ends[0]);
}

template <typename Event>
void raise_event(const os::unique_fd& to, const Event& event) {
    must(write(to.get(), &event, sizeof event) == sizeof event ? 0 : -1, "write");
}

hw::transport transport_of(std::uint8_t type) {
    if (type == IBV_QPT_UD) {
        return hw::transport::ud;
    }
    return type == IBV_QPT_UC ? hw::transport::uc : hw::transport::rc;
}

} // namespace

// One command's structures, read in order, and its response's, written in order.
class mock_driver::exchange {
public:
    explicit exchange(std::span<const std::byte> command)
        : _unread(command), header(read<ib_uverbs_cmd_hdr>()) {
        if (header.out_words != 0) {
            std::byte* response = nullptr;
            std::memcpy(static_cast<void*>(&response), _unread.data(), sizeof response);
            _unwritten = {response, header.out_words * 4U};
            std::ranges::fill(_unwritten, std::byte{});
        }
    }

    template <typename Part>
    Part read() {
        Part part;
        must(_unread.size() < sizeof part ? ENOSPC : 0, "reading a command");
        std::memcpy(&part, _unread.data(), sizeof part);
        _unread = _unread.subspan(sizeof part);
        return part;
    }

    template <typename Part>
    void answer(const Part& part) {
        must(_unwritten.size() < sizeof part ? ENOSPC : 0, "writing a response");
        std::memcpy(_unwritten.data(), &part, sizeof part);
        _unwritten = _unwritten.subspan(sizeof part);
    }

private:
    std::span<const std::byte> _unread;
    std::span<std::byte> _unwritten;

public:
    const ib_uverbs_cmd_hdr header;
};

mock_driver::mock_driver(const card_options& options) : card(with_device_id(options)) {
    doorbells.reserve(1024); // a signal handler adds them
    static sysfs_folder sysfs;
    sysfs.show_only(card);
    setenv("UHCA_PROVIDER", card.driver == provider::stock ? "stock" : "uhca", 1);
    must(plugged[0] != nullptr && plugged[1] != nullptr ? EBUSY : 0, "plugging in a third card");
    plugged = {plugged[0] != nullptr ? plugged[0] : plugged[1], this};
}

mock_driver::~mock_driver() {
    std::ranges::replace(plugged, this, nullptr);
}

int mock_driver::execute(std::span<const std::byte> command) {
    exchange call{command};
    if (const auto refusal = refusals.find(call.header.command); refusal != refusals.end()) {
        return refusal->second;
    }
    switch (call.header.command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT:
        call.answer(ib_uverbs_get_context_resp{open_pipe(_async_events), 1});
        call.answer(mthca_alloc_ucontext_resp{
            hw::qp_table.entries,
            card.chip == hw::chip::arbel ? card.record_pages * hw::record_page_bytes : 0});
        break;
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
        describe_device(call);
        break;
    case IB_USER_VERBS_CMD_QUERY_PORT: // four lanes at 5 Gb/s
        call.answer(ib_uverbs_query_port_resp{
            .gid_tbl_len = card.gids_per_port, .lid = 1, .active_width = 2, .active_speed = 2});
        break;
    case IB_USER_VERBS_CMD_ALLOC_PD:
        call.answer(ib_uverbs_alloc_pd_resp{new_number()});
        call.answer(mthca_alloc_pd_resp{_objects});
        break;
    case IB_USER_VERBS_CMD_REG_MR:
        register_region(call);
        break;
    case IB_USER_VERBS_CMD_DEREG_MR:
        regions.erase(call.read<ib_uverbs_dereg_mr>().mr_handle);
        break;
    case IB_USER_VERBS_CMD_ALLOC_MW:
        call.answer(ib_uverbs_alloc_mw_resp{new_number(), 0xff0012ff});
        break;
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
        call.answer(ib_uverbs_create_comp_channel_resp{open_pipe(_completion_events)});
        break;
    case IB_USER_VERBS_CMD_CREATE_CQ:
        create_cq(call);
        break;
    case IB_USER_VERBS_CMD_RESIZE_CQ:
        resize_cq(call);
        break;
    case IB_USER_VERBS_CMD_CREATE_SRQ:
        create_srq(call);
        break;
    case IB_USER_VERBS_CMD_CREATE_QP:
        create_qp(call);
        break;
    case IB_USER_VERBS_CMD_MODIFY_QP:
        modify_qp(call);
        break;
    case IB_USER_VERBS_CMD_QUERY_QP: {
        const qp& pair = qps.at(call.read<ib_uverbs_query_qp>().qp_handle);
        call.answer(ib_uverbs_query_qp_resp{.qp_state = static_cast<std::uint8_t>(pair.state),
                                            .port_num = pair.port});
        break;
    }
    // These report no events, so a test does not acknowledge the ones that it raises.
    case IB_USER_VERBS_CMD_DESTROY_CQ:
    case IB_USER_VERBS_CMD_DESTROY_QP:
    case IB_USER_VERBS_CMD_DESTROY_SRQ:
    case IB_USER_VERBS_CMD_DEALLOC_MW:
    case IB_USER_VERBS_CMD_DEALLOC_PD:
        break;
    default:
        return EOPNOTSUPP;
    }
    return 0;
}

// Like the card's, these have bits set above the table index.
std::uint32_t mock_driver::new_number() {
    return 0x5a0400 + ++_objects;
}

void mock_driver::describe_device(exchange& call) const {
    const hw::chip_limits limits = hw::limits_of(card.chip);
    call.answer(ib_uverbs_query_device_resp{.fw_ver = 0x0005'0001'0190,
                                            .vendor_part_id = card.device_id,
                                            .max_qp_wr = limits.queue_depth,
                                            .max_sge = limits.sges,
                                            .max_cqe = hw::max_cqes,
                                            .max_srq = hw::srq_table.usable(),
                                            .max_srq_wr = limits.queue_depth,
                                            .max_srq_sge = limits.srq_sges,
                                            .phys_port_cnt = hw::port_count});
}

void mock_driver::register_region(exchange& call) {
    const auto wanted = call.read<ib_uverbs_reg_mr>();
    std::ignore = call.read<mthca_reg_mr>();
    const std::uint32_t key = new_number();
    regions[key] = {{reinterpret_cast<std::byte*>(wanted.start), wanted.length},
                    wanted.hca_va,
                    wanted.access_flags,
                    wanted.pd_handle};
    call.answer(ib_uverbs_reg_mr_resp{key, key, key});
}

mock_driver::record mock_driver::find_record(std::uint64_t page, std::uint32_t index) {
    if (card.chip == hw::chip::tavor) {
        must(page != 0 || index != 0 ? EINVAL : 0, "naming a record on Tavor");
        return {};
    }
    const std::uint32_t number = index / hw::records_per_page;
    const bool valid = number < card.record_pages && page % hw::record_page_bytes == 0 &&
                       _record_pages.try_emplace(number, page).first->second == page;
    must(valid ? 0 : EINVAL, "naming a record page");
    return {index, reinterpret_cast<hw::doorbell_record*>(page) + index % hw::records_per_page};
}

std::span<hw::cqe> mock_driver::cq_ring(std::uint32_t lkey, std::uint32_t capacity) const {
    const std::span<std::byte> bytes = regions.at(lkey).bytes;
    const std::size_t size = capacity + 1;
    must(std::has_single_bit(size) && size * sizeof(hw::cqe) <= bytes.size() ? 0 : EINVAL,
         "sizing a CQ");
    return {reinterpret_cast<hw::cqe*>(bytes.data()), size};
}

void mock_driver::create_cq(exchange& call) {
    const auto wanted = call.read<ib_uverbs_create_cq>();
    const auto ours = call.read<mthca_create_cq>();
    const std::uint32_t number = new_number();
    cqs[number] = {cq_ring(ours.lkey, wanted.cqe), find_record(ours.set_db_page, ours.set_db_index),
                   find_record(ours.arm_db_page, ours.arm_db_index), wanted.user_handle};
    call.answer(ib_uverbs_create_cq_resp{number, wanted.cqe});
    call.answer(mthca_create_cq_resp{number});
}

void mock_driver::resize_cq(exchange& call) {
    const auto wanted = call.read<ib_uverbs_resize_cq>();
    cq& queue = cqs.at(wanted.cq_handle);
    if (card.chip == hw::chip::tavor) {
        queue.produced %= static_cast<std::uint32_t>(queue.entries.size());
    }
    queue.entries = cq_ring(call.read<mthca_resize_cq>().lkey, wanted.cqe);
    call.answer(ib_uverbs_resize_cq_resp{wanted.cqe});
}

void mock_driver::create_srq(exchange& call) {
    const auto wanted = call.read<ib_uverbs_create_srq>();
    const auto ours = call.read<mthca_create_srq>();
    const hw::queue_shape shape = hw::receive_shape(card.chip, wanted.max_wr + 1, wanted.max_sge);
    const std::uint32_t number = new_number();
    srqs[number] = {regions.at(ours.lkey).bytes.data(), shape,
                    find_record(ours.db_page, ours.db_index)};
    call.answer(ib_uverbs_create_srq_resp{number, shape.depth - 1, wanted.max_sge, number});
    call.answer(mthca_create_srq_resp{number});
}

void mock_driver::create_qp(exchange& call) {
    const auto wanted = call.read<ib_uverbs_create_qp>();
    const auto ours = call.read<mthca_create_qp>();
    const hw::qp_shape shape = hw::shape_of(
        card.chip, {transport_of(wanted.qp_type), wanted.max_send_wr, wanted.max_recv_wr,
                    wanted.max_send_sge, wanted.max_recv_sge, wanted.max_inline_data});
    const std::span<std::byte> buffer = regions.at(ours.lkey).bytes;
    must(shape.fits && shape.sq.end() <= buffer.size() ? 0 : EINVAL, "sizing a QP");
    const std::uint32_t number = new_number();
    qps[number] = {{buffer.data(), shape.sq, find_record(ours.sq_db_page, ours.sq_db_index)},
                   {buffer.data(), shape.rq, find_record(ours.rq_db_page, ours.rq_db_index)}};
    call.answer(ib_uverbs_create_qp_resp{number, number, shape.sq.depth, shape.rq.depth,
                                         shape.sq.sges, shape.rq.sges, shape.inline_bytes});
}

void mock_driver::modify_qp(exchange& call) {
    const auto wanted = call.read<ib_uverbs_modify_qp>();
    qp& pair = qps.at(wanted.qp_handle);
    if ((wanted.attr_mask & IBV_QP_STATE) != 0) {
        pair.state = static_cast<ibv_qp_state>(wanted.qp_state);
    }
    if ((wanted.attr_mask & IBV_QP_PORT) != 0) {
        pair.port = wanted.port_num;
    }
}

void mock_driver::complete(const ibv_cq* queue, const hw::cqe& entry) {
    cq& target = cqs.at(queue->handle);
    hw::cqe& slot = target.entries[target.produced++ % target.entries.size()];
    must(slot.owner == hw::cqe::device_owns ? 0 : EOVERFLOW, "writing a CQE");
    slot = entry;
}

void mock_driver::raise_completion_event(const ibv_cq* queue) const {
    raise_event(_completion_events, ib_uverbs_comp_event_desc{cqs.at(queue->handle).user_handle});
}

void mock_driver::raise_async_event(ibv_event_type type, const void* object) const {
    raise_event(_async_events,
                ib_uverbs_async_event_desc{reinterpret_cast<std::uintptr_t>(object), type});
}

hw::cqe send_cqe(std::uint32_t qpn, std::uint32_t wqe_address, hw::opcode opcode) {
    return {.local_qpn = hw::be32{qpn},
            .wqe = hw::be32{wqe_address},
            .opcode = static_cast<std::uint8_t>(opcode),
            .side = hw::cqe::send_side};
}

hw::cqe receive_cqe(std::uint32_t qpn, std::uint32_t wqe_address, hw::last_packet kind) {
    return {.local_qpn = hw::be32{qpn},
            .wqe = hw::be32{wqe_address},
            .opcode = static_cast<std::uint8_t>(kind)};
}

hw::cqe failed(hw::cqe entry, hw::syndrome error, std::uint32_t doorbell_count) {
    entry.immediate = hw::be32{hw::cqe::error(error) | hw::cqe::doorbell_count(doorbell_count)};
    entry.opcode = entry.side != 0 ? hw::cqe::send_error : hw::cqe::receive_error;
    entry.side = 0;
    return entry;
}

std::ostream& operator<<(std::ostream& stream, const rung& doorbell) {
    return stream << fmt::format("{:#x}: {:08x} {:08x}", static_cast<unsigned>(doorbell.target),
                                 doorbell.word0, doorbell.word1);
}

// What follows stands in for the calls of libc through which libibverbs reaches the kernel.
namespace {

template <typename Function>
[[gnu::no_sanitize_thread]] Function* in_libc(Function* /*wrapper*/, const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is_device_file(const char* path) {
    return std::string_view{path}.starts_with("/dev/infiniband/");
}

mock_driver* driver_behind(int fd) {
    for (mock_driver* driver : plugged) {
        if (driver != nullptr && driver->command_fd == fd) {
            return driver;
        }
    }
    return nullptr;
}

void record_doorbell(hw::model_context* context, hw::uar_register target,
                     hw::doorbell words) noexcept {
    auto& driver = *reinterpret_cast<mock_driver*>(context);
    const rung doorbell{target, words.word0, words.word1};
    if (driver.on_doorbell) {
        driver.on_doorbell(doorbell);
    } else {
        driver.doorbells.push_back(doorbell);
    }
}

} // namespace

extern "C" {
#pragma GCC visibility push(default)

int socket(int domain, int type, int protocol) noexcept {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return in_libc(socket, "socket")(domain, type, protocol);
}

int stat(const char* path, struct stat* status) noexcept {
    return fstatat(AT_FDCWD, is_device_file(path) ? "/dev/null" : path, status, 0);
}

// /dev/null is a character device that refuses every ioctl, which is all that is needed.
int open(const char* path, int flags, ...) {
    if (is_device_file(path)) {
        return plugged[1]->command_fd = openat(AT_FDCWD, "/dev/null", flags);
    }
    std::va_list rest;
    va_start(rest, flags);
    const auto mode = va_arg(rest, mode_t);
    va_end(rest);
    return openat(AT_FDCWD, path, flags, mode);
}

ssize_t write(int fd, const void* bytes, std::size_t count) {
    mock_driver* const driver = driver_behind(fd);
    if (driver == nullptr) {
        return in_libc(write, "write")(fd, bytes, count);
    }
    errno = driver->execute({static_cast<const std::byte*>(bytes), count});
    return errno == 0 ? static_cast<ssize_t>(count) : -1;
}

// ThreadSanitizer calls this before it is ready for instrumented code.
[[gnu::no_sanitize_thread]] void* mmap(void* address, std::size_t length, int protection, int flags,
                                       int fd, off_t offset) noexcept {
    if (mock_driver* const card = fd >= 0 ? driver_behind(fd) : nullptr) {
        return driver::map_trapped_uar(reinterpret_cast<hw::model_context*>(card), record_doorbell);
    }
    return in_libc(mmap, "mmap")(address, length, protection, flags, fd, offset);
}

int munmap(void* address, std::size_t length) noexcept {
    driver::forget_trapped_uar(address, length);
    return in_libc(munmap, "munmap")(address, length);
}

#pragma GCC visibility pop
}

} // namespace uhca::test
