#include "fabric/faults/request.h"

#include "fabric/words.h"

namespace uhca::fabric {

fault_id add_fault(control_connection& daemon, const std::string& target,
                   const fault_settings& settings) {
    const std::string answer =
        daemon.ask("faults", words_of(fault_verb::add, target, settings)).text;
    return word_reader{answer}.value<fault_id>();
}

std::vector<fault_report> list_faults(control_connection& daemon, std::optional<fault_id> id) {
    const std::string answer = daemon.ask("faults", words_of(fault_verb::list, id)).text;
    std::vector<fault_report> faults;
    for (word_reader words{answer}; !words.at_end();) {
        faults.push_back({words.value<fault_id>(), words.value<fault_kind>(), words.text(),
                          words.text(), words.value<std::uint64_t>()});
    }
    return faults;
}

void clear_faults(control_connection& daemon, std::optional<fault_id> id) {
    static_cast<void>(daemon.ask("faults", words_of(fault_verb::clear, id)));
}

} // namespace uhca::fabric
