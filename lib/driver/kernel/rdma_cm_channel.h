// An event channel of librdmacm: its ids, and their events until the program fetches them.
#pragma once

#include "cm/identifier.h"

#include <list>

namespace uhca::driver {

class cm_hosts;
class rdma_cm_channel;
struct rdma_cm_id;

// What the program knows an id or a group by, and how many events it will acknowledge.
struct event_account {
    std::uint64_t uid = 0;
    std::uint32_t reported = 0;
};

struct rdma_cm_group {
    event_account account;
    cm::station::ticket membership{};
};

struct pending_event {
    cm::event content;
    rdma_cm_id* source;
    rdma_cm_group* group;                     // if it is about one
    std::unique_ptr<cm::identifier> newcomer; // of a connection request
};

struct rdma_cm_id final : cm::identifier_user {
    rdma_cm_id(rdma_cm_channel& on, std::uint32_t number, std::unique_ptr<cm::identifier> behind);
    rdma_cm_id(const rdma_cm_id&) = delete;
    rdma_cm_id& operator=(const rdma_cm_id&) = delete;
    ~rdma_cm_id() override = default;

    void report(const cm::event& happened) override;
    [[nodiscard]] bool has_room() const override { return requests_waiting < backlog; }
    void admit(std::unique_ptr<cm::identifier> newcomer, const cm::event& request) override;

    rdma_cm_channel* channel;
    std::uint32_t handle;
    event_account account; // a request's id has no uid until it is accepted, and so no events
    std::uint32_t backlog = 0;
    std::uint32_t requests_waiting = 0;
    std::list<std::list<pending_event>::iterator> events; // oldest first
    std::unique_ptr<cm::identifier> endpoint;
    std::map<std::uint32_t, rdma_cm_group> groups;
};

// An unknown handle is ENOENT. What returns a number returns that of the events reported.
class rdma_cm_channel {
public:
    // `pipe` holds one token for as long as there are events.
    rdma_cm_channel(cm_hosts& hosts, int pipe) : _hosts(hosts), _pipe(pipe) {}
    rdma_cm_channel(const rdma_cm_channel&) = delete;
    rdma_cm_channel& operator=(const rdma_cm_channel&) = delete;
    ~rdma_cm_channel() = default;

    [[nodiscard]] rdma_cm_id& add(std::unique_ptr<cm::identifier> endpoint);
    [[nodiscard]] rdma_cm_id& find(std::uint32_t handle);
    [[nodiscard]] std::uint32_t destroy(std::uint32_t handle);
    // With its groups and its waiting events.
    [[nodiscard]] std::uint32_t take_over(rdma_cm_channel& from, std::uint32_t handle);

    // Returns the group's handle.
    [[nodiscard]] std::uint32_t join(rdma_cm_id& id, std::uint64_t uid,
                                     const cm::socket_address& address, bool only_sends);
    [[nodiscard]] std::uint32_t leave(std::uint32_t group_handle);

    void post(pending_event happened);
    [[nodiscard]] std::optional<cm::event> next_event();
    // For whoever may have taken the token without an event.
    void update_token();

private:
    [[nodiscard]] std::uint32_t unused_handle();

    cm_hosts& _hosts;
    int _pipe;
    std::unordered_map<std::uint32_t, rdma_cm_id> _ids;
    std::unordered_map<std::uint32_t, rdma_cm_id*> _group_members;
    std::list<pending_event> _events;
};

} // namespace uhca::driver
