// A fabric that a test starts itself, to choose its topology or its manager.
#pragma once

#include "support/scratch_folder.h"
#include "support/settings.h"
#include "support/text.h"

namespace uhca::test {

class own_fabric {
public:
    // `options` are those of `uhca run`. The fabric ends with this object, or with the test's
    // process. `outermost` goes before every command, as the way into a network namespace would.
    explicit own_fabric(const arguments& options = {}, arguments outermost = {})
        : _outermost(std::move(outermost)),
          _keeper(uhca(arguments{"run"} + options +
                       arguments{"--", "setpriv", "--pdeathsig=KILL", "sh", "-c",
                                 "echo up; exec sleep infinity"})) {
        if (!wait_until([&] { return !_keeper.out().empty() || !_keeper.process().running(); }) ||
            _keeper.out().empty()) {
            throw std::runtime_error("cannot start a fabric: " + _keeper.err());
        }
    }
    own_fabric(const own_fabric&) = delete;
    own_fabric& operator=(const own_fabric&) = delete;
    ~own_fabric() {
        try {
            run(uhca({"down"}));
        } catch (const std::exception& error) {
            ADD_FAILURE() << error.what();
        }
    }

    // What goes before a command to make this its fabric.
    [[nodiscard]] arguments launcher() const {
        return _outermost + arguments{"env", "--unset=UHCA_NODE",
                                      "UHCA_FABRIC=" + (_folder.path() / "fabric").string()};
    }
    [[nodiscard]] arguments uhca(const arguments& words) const {
        return launcher() + arguments{uhca_binary()} + words;
    }
    [[nodiscard]] arguments on(const std::string& host, const arguments& words) const {
        return uhca(arguments{"run", "--node", host, "--"} + words);
    }

    // Waits until `uhca events` shows these words.
    [[nodiscard]] verdict logs(const std::string& words) const {
        std::string log;
        const bool is_there = wait_until([&] {
            log = run(uhca({"events"})).out;
            return contains(log, words);
        });
        return verdict{is_there} << "the events:\n" << log;
    }

private:
    arguments _outermost;
    scratch_folder _folder;
    command _keeper;
};

} // namespace uhca::test
