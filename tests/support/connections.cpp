#include "support/connections.h"

#include <iterator>

namespace uhca::test {

std::vector<arguments> cm_ids(const std::string& state) {
    std::istringstream table{run_uhca({"connections"})};
    std::string line;
    std::getline(table, line); // the heading
    std::vector<arguments> rows;
    while (std::getline(table, line)) {
        std::istringstream cells{line};
        if (arguments row{std::istream_iterator<std::string>{cells}, {}};
            state.empty() || row.at(2) == state) {
            rows.push_back(std::move(row));
        }
    }
    return rows;
}

cm_server::cm_server(const arguments& words, std::size_t listeners_before) : command(words) {
    const auto listens = [&] { return cm_ids("listening").size() > listeners_before; };
    if (!wait_until([&] { return listens() || !process().running(); }) || !listens()) {
        throw std::runtime_error("the server does not listen; it wrote:\n" + out() + err());
    }
}

} // namespace uhca::test
