#include "address_handle.h"

#include "context.h"
#include "refusal.h"

namespace uhca::provider {

vector_pool::slot vector_pool::take() {
    const std::scoped_lock guard{_mutex};
    if (_free.empty()) {
        // Doubling keeps the number of regions small. With room for all, give_back cannot fail.
        const std::size_t added = std::max(_capacity, page_bytes() / sizeof(hw::address_vector));
        _free.reserve(_capacity + added);
        const device_buffer& buffer = _buffers.emplace_back(
            _domain, _domain, added * sizeof(hw::address_vector), buffer_use::address_vectors);
        _capacity += added;
        auto* const vectors = reinterpret_cast<hw::address_vector*>(buffer.data());
        for (std::size_t index = added; index-- > 0;) {
            _free.push_back({vectors + index, buffer.lkey()});
        }
    }
    const slot taken = _free.back();
    _free.pop_back();
    return taken;
}

void vector_pool::give_back(slot taken) {
    const std::scoped_lock guard{_mutex};
    _free.push_back(taken);
}

void vector_pool::release_pages() {
    const std::scoped_lock guard{_mutex};
    _free.clear();
    _buffers.clear();
    _capacity = 0;
}

namespace {

using av = hw::address_vector;

constexpr std::uint32_t full_rate = 0;

// These cards run 1, 4, 8 or 12 lanes at 1, 2 or 4 times 2.5 Gb/s.
int port_mbps(device_context& device, std::uint8_t port) {
    ibv_port_attr attributes{};
    check(query_port(&device.verbs, port, &attributes));
    const int lanes = std::max(1, 4 * std::countr_zero(attributes.active_width));
    return lanes * attributes.active_speed * 2500;
}

// Tavor has codes for three rates.
std::uint32_t tavor_rate_code(int mbps) {
    switch (mbps) {
    case 2500:
        return 1;
    case 5000:
        return 3;
    case 10000:
        return 2;
    default:
        return full_rate;
    }
}

// Arbel has codes for fractions of the port's rate: the largest that is not too fast.
std::uint32_t arbel_rate_code(int mbps, int port) {
    constexpr std::uint32_t half = 3;
    constexpr std::uint32_t quarter = 1;
    constexpr std::uint32_t eighth = 2;
    if (mbps * 2 >= port) {
        return half;
    }
    return mbps * 4 >= port ? quarter : eighth;
}

std::uint32_t rate_code(device_context& device, const ibv_ah_attr& attributes) {
    if (attributes.static_rate == IBV_RATE_MAX) {
        return full_rate;
    }
    require(attributes.static_rate < 32, EINVAL); // what an ibv_rate can hold
    const int mbps = ibv_rate_to_mbps(static_cast<ibv_rate>(attributes.static_rate));
    require(mbps > 0, EINVAL);
    const int port = port_mbps(device, attributes.port_num);
    if (mbps >= port) {
        return full_rate;
    }
    return device.mode == hw::chip::tavor ? tavor_rate_code(mbps) : arbel_rate_code(mbps, port);
}

av encode(const protection_domain& domain, const ibv_ah_attr& attributes) {
    device_context& device = domain.device;
    require(attributes.port_num >= 1 && attributes.port_num <= device.limits.phys_port_cnt, EINVAL);

    const bool global = attributes.is_global != 0;
    std::uint32_t route =
        av::message_limit(av::message_limit_2048) | av::rate(rate_code(device, attributes));
    std::uint32_t service = av::service_level(attributes.sl);
    av vector{};
    if (global) {
        const ibv_global_route& grh = attributes.grh;
        require(grh.sgid_index < device.gids_per_port, EINVAL);
        route |= av::gid_index((attributes.port_num - 1U) * device.gids_per_port + grh.sgid_index) |
                 av::hop_limit(grh.hop_limit);
        service |= av::traffic_class(grh.traffic_class) | av::flow_label(grh.flow_label);
        vector.dgid = std::bit_cast<decltype(vector.dgid)>(grh.dgid);
    } else {
        vector.dgid.back() = hw::be32{av::last_dgid_word_without_grh};
    }
    vector.port_pd = hw::be32{av::port(attributes.port_num) | av::pd(domain.number)};
    vector.destination =
        hw::be32{av::has_grh(global) | av::source_path_bits(attributes.src_path_bits) |
                 av::dlid(attributes.dlid)};
    vector.route = hw::be32{route};
    vector.service = hw::be32{service};
    return vector;
}

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
    return object_from([&] {
        require(attributes != nullptr, EINVAL);
        protection_domain& domain = protection_domain::of(pd);
        auto handle = std::make_unique<address_handle>();
        handle->domain = use(&domain);
        handle->vector = encode(domain, *attributes);
        if (domain.device.mode == hw::chip::tavor) {
            handle->registered = domain.vectors().take();
            *handle->registered.vector = handle->vector;
        }
        return handle.release();
    });
}

int destroy_ah(ibv_ah* ah) {
    const std::unique_ptr<address_handle> handle{static_cast<address_handle*>(ah)};
    if (handle->registered.vector != nullptr) {
        handle->domain->vectors().give_back(handle->registered);
    }
    return 0;
}

} // namespace

void add_address_verbs(abi::context_ops& ops) {
    ops.create_ah = create_ah;
    ops.destroy_ah = destroy_ah;
}

} // namespace uhca::provider
