// The two ends of a service ID resolution (SIDR), by which a UD client finds its server's QP.
#pragma once

#include "cm/connection.h"

namespace uhca::cm {

// The asking end.
class service_lookup {
public:
    // Called once, and may drop the lookup. Null if no answer came.
    using handler = std::function<void(const lookup_reply* answer)>;

    service_lookup(communication_manager& manager, const hop& to, const lookup_request& wanted,
                   handler on_answer);

private:
    friend communication_manager;
    friend releaser;

    void finish(const lookup_reply* answer);
    void release();

    communication_manager& _manager;
    comm_id _id;
    handler _on_answer;
    repeater _repeater;
};

// The answering end. Dropping it unanswered is a refusal.
class service_inquiry {
public:
    using name = std::pair<ib::lid, comm_id>;

    service_inquiry(communication_manager& manager, const lookup_request& asked,
                    const envelope& origin);

    [[nodiscard]] const hop& asker() const { return _origin.from; }

    // EINVAL the second time, or with too much private data.
    void answer(lookup_status status, std::uint32_t qpn = 0, std::uint32_t qkey = 0,
                ib::const_mad_bytes private_data = {});
    // When dropped, it will be forgotten without a word, so that the peer repeats it.
    void ignore() { _is_ignored = true; }

private:
    friend communication_manager;
    friend releaser;

    void repeat();
    void release();

    communication_manager& _manager;
    envelope _origin;
    lookup_reply _reply;
    bool _is_answered = false;
    bool _is_ignored = false;
    os::event_loop::wait _remembered;
};

} // namespace uhca::cm
