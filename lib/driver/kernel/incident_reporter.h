// Moves incidents from the members' table into the event log. The first of a kind is logged at
// once, and its repeats together: once a second, and whenever the log is read.
#pragma once

#include "driver/kernel/wording.h"

namespace uhca::driver {

class incident_reporter final : public qp_watcher {
public:
    explicit incident_reporter(kernel& core);

    // Logs what is new, and keeps looking until nothing more comes.
    void collect();

    void clean_up_after(memory::process_id dead);

    // An incident can name a QP's process only while the QP exists.
    void destroying(qp_object& /*qp*/) override;

private:
    struct recent_incident {
        worded_incident words;
        std::uint64_t repeats; // not logged yet
        bool has_recurred;     // in this second
    };

    // False if the table was empty.
    bool empty_table();
    void catch_up();
    void log_repeats();
    void end_second();

    kernel& _core;
    hca::incident_table& _table;
    std::map<std::uint32_t, recent_incident> _recent; // by fingerprint
    std::uint64_t _unlogged = 0;
    std::shared_ptr<void> _on_reading;
    os::event_loop::wait _next_look;
    os::event_loop::wait _end_of_second;
};

} // namespace uhca::driver
