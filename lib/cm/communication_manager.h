// One HCA's communication manager: its listeners, and the tables by which a message finds its
// connection. It must outlive everything that it hands out.
#pragma once

#include "cm/service_lookup.h"

#include <map>
#include <random>
#include <unordered_map>

namespace uhca::cm {

// Chooses among requests by the start of their private data.
struct comparison {
    static constexpr std::size_t size = 64;
    std::array<std::uint8_t, size> value{};
    std::array<std::uint8_t, size> mask{};

    [[nodiscard]] bool admits(ib::const_mad_bytes private_data) const;
    // Whether no request can suit both.
    [[nodiscard]] bool differs_from(const comparison& other) const;
};

struct listener {
    service_id service{};
    std::optional<comparison> filter;
    std::function<void(held<connection> offered, const request& asked)> on_request;
    std::function<void(held<service_inquiry> offered, const lookup_request& asked)> on_lookup;
};

class communication_manager {
public:
    using listening = std::shared_ptr<void>;

    communication_manager(adapter& own_hca, std::uint32_t seed);
    communication_manager(const communication_manager&) = delete;
    communication_manager& operator=(const communication_manager&) = delete;
    ~communication_manager() = default;

    adapter& hca;

    // Until the result is dropped. EADDRINUSE if the service has a listener already, unless both
    // have filters and these differ. A kind of request that has no handler is refused.
    [[nodiscard]] listening listen(listener wanted);

    // Of `wanted`, the service, QP, transport, retry count and private data count.
    [[nodiscard]] held<connection> connect(const route& paths, const request& wanted,
                                           connection_observer& observer);
    [[nodiscard]] held<service_lookup> look_up(const leg& way, lookup_request wanted,
                                               const service_lookup::handler& on_answer);

    // Takes any MAD of the class.
    void receive(const hop& from, const ib::mad& packet);

    // Connections and lookups, including those that are only remembered.
    [[nodiscard]] std::size_t size() const {
        return _connections.size() + _lookups.size() + _inquiries.size();
    }

private:
    friend connection;
    friend service_lookup;
    friend service_inquiry;

    // A number that a remote CA gave out.
    template <typename Number>
    using remote_table = std::map<std::pair<std::uint64_t, Number>, connection*>;

    void dispatch(const request& asked, const envelope& origin);
    void dispatch(const lookup_request& asked, const envelope& origin);
    void dispatch(const lookup_reply& answer, const envelope& origin);
    template <typename Message>
    void dispatch(const Message& content, const envelope& origin);

    [[nodiscard]] std::variant<route, reject_reason> route_of(const request& asked) const;
    [[nodiscard]] const listener* find_listener(service_id service,
                                                ib::const_mad_bytes private_data) const;
    [[nodiscard]] connection& add_connection(const route& paths);

    [[nodiscard]] std::uint32_t random() { return static_cast<std::uint32_t>(_random()); }
    [[nodiscard]] comm_id new_id();
    [[nodiscard]] std::uint64_t new_transaction() { return ++_transaction; }
    void respond(const envelope& origin, const message& content);

    // False if another connection has that QP. It is stale then, and is ended.
    [[nodiscard]] bool claim_remote_qp(connection& claimant);
    void release_remote_qp(const connection& claimant);
    void release_remote_id(const connection& claimant);
    void erase(const connection& closed);

    std::mt19937 _random;
    std::uint32_t _last_id;
    std::uint64_t _transaction;
    std::multimap<service_id, listener> _listeners;
    std::unordered_map<comm_id, std::shared_ptr<connection>> _connections;
    remote_table<comm_id> _by_remote_id; // passive ends only
    remote_table<std::uint32_t> _by_remote_qp;
    std::unordered_map<comm_id, service_lookup> _lookups;
    std::map<service_inquiry::name, service_inquiry> _inquiries;
};

} // namespace uhca::cm
