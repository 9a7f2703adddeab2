#include "../payload.h"
#include "floors.h"
#include "two_processes.h"

#include <atomic>
#include <cstring>
#include <span>
#include <stdexcept>
#include <ucp/api/ucp.h>

namespace uhca::floors {
namespace {

constexpr std::size_t window = 32; // ucx_perftest's default for tag_bw
constexpr ucp_tag_t tag = 1;

void must(ucs_status_t status, const char* call) {
    if (status != UCS_OK) {
        throw std::runtime_error(std::string{call} + ": " + ucs_status_string(status));
    }
}

struct mailbox {
    std::atomic<bool> filled;
    std::array<std::byte, 65536> address;
};

// One end of a connection. It lasts as long as its process.
class tag_endpoint {
public:
    tag_endpoint(mailbox& mine, const mailbox& theirs) {
        const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                    .features = UCP_FEATURE_TAG};
        must(ucp_init(&features, nullptr, &_context), "ucp_init");
        const ucp_worker_params_t defaults{};
        must(ucp_worker_create(_context, &defaults, &_worker), "ucp_worker_create");

        ucp_address_t* address = nullptr;
        std::size_t length = 0;
        must(ucp_worker_get_address(_worker, &address, &length), "ucp_worker_get_address");
        must(length <= mine.address.size() ? UCS_OK : UCS_ERR_BUFFER_TOO_SMALL, "the address");
        std::memcpy(mine.address.data(), address, length);
        ucp_worker_release_address(_worker, address);
        mine.filled = true;
        while (!theirs.filled) {
        }
        const ucp_ep_params_t to{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address =
                                     reinterpret_cast<const ucp_address_t*>(theirs.address.data())};
        must(ucp_ep_create(_worker, &to, &_endpoint), "ucp_ep_create");
    }

    [[nodiscard]] ucs_status_ptr_t send(std::span<const std::byte> bytes) const {
        return ucp_tag_send_nbx(_endpoint, bytes.data(), bytes.size(), tag, &_plain);
    }
    [[nodiscard]] ucs_status_ptr_t receive(std::span<std::byte> bytes) const {
        return ucp_tag_recv_nbx(_worker, bytes.data(), bytes.size(), tag, ~ucp_tag_t{}, &_plain);
    }

    void finish(ucs_status_ptr_t request) const {
        ucs_status_t status = UCS_PTR_STATUS(request);
        while (status == UCS_INPROGRESS) {
            ucp_worker_progress(_worker);
            status = ucp_request_check_status(request);
        }
        must(status, "a transfer");
        if (request != nullptr) {
            ucp_request_free(request);
        }
    }

private:
    ucp_request_param_t _plain{};
    ucp_context_h _context = nullptr;
    ucp_worker_h _worker = nullptr;
    ucp_ep_h _endpoint = nullptr;
};

void send_all(const tag_endpoint& end, std::span<const std::byte> payload, std::uint64_t count) {
    std::array<ucs_status_ptr_t, window> flying{};
    for (std::uint64_t i = 0; i < count + window; ++i) {
        ucs_status_ptr_t& slot = flying.at(i % window);
        end.finish(slot);
        slot = i < count ? end.send(payload) : nullptr;
    }
    end.finish(end.receive({}));
}

// With the very loop of `uhca bench --touch`.
void read_all(const tag_endpoint& end, std::span<std::byte> buffer, std::uint64_t count) {
    for (std::uint64_t i = 0; i < count; ++i) {
        end.finish(end.receive(buffer));
        bench::touch(buffer);
    }
    end.finish(end.send({}));
}

} // namespace

double ucx_read_bandwidth(const settings& given) {
    const std::array boxes{new (shared_pages(sizeof(mailbox))) mailbox,
                           new (shared_pages(sizeof(mailbox))) mailbox};
    return given.mib_per_second(run_both(given, [&](int side) {
        const tag_endpoint end{*boxes.at(side), *boxes.at(1 - side)};
        const std::span buffer{shared_pages(given.bytes), given.bytes};
        const bench::pattern contents = bench::pattern_at(0);
        if (side == 0) {
            bench::fill(buffer, contents);
            return seconds_of(given, [&](std::uint64_t count) { send_all(end, buffer, count); });
        }
        const double seconds =
            seconds_of(given, [&](std::uint64_t count) { read_all(end, buffer, count); });
        bench::check(buffer, contents, {});
        return seconds;
    }));
}

} // namespace uhca::floors
