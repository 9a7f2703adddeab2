#pragma once

#include "support/own_fabric.h"

namespace uhca::test {

// A fabric with one host.
class machine : public own_fabric {
public:
    explicit machine(const std::string& host, const arguments& outermost = {})
        : own_fabric({"--node", host}, outermost), _host(host) {}

    [[nodiscard]] arguments program(const arguments& words) const { return on(_host, words); }

    // Throws unless it succeeds.
    [[nodiscard]] std::string ask(const arguments& words) const {
        const outcome result = run(uhca(words));
        if (result.status != 0) {
            throw std::runtime_error("uhca " + words.front() + " failed: " + result.err);
        }
        return result.out;
    }

    // Returns the address, with the port that was chosen.
    [[nodiscard]] std::string listen(const std::string& key,
                                     const std::string& address = "127.0.0.1:0") const {
        const std::string line = ask({"cable", "listen", address, "--key", key});
        return line.substr(0, line.find('\n'));
    }
    [[nodiscard]] outcome connect(const std::string& address, const std::string& key) const {
        return run(uhca({"cable", "connect", address, "--key", key}));
    }

    // Waits until the output of a uhca command has these words.
    [[nodiscard]] verdict shows(const arguments& words, const std::string& part) const {
        std::string text;
        return verdict{wait_until([&] { return contains(text = run(uhca(words)).out, part); })}
               << _host << " lacks '" << part << "' in:\n"
               << text;
    }
    [[nodiscard]] verdict has_cable(const std::string& state) const {
        return shows({"status"}, "link " + state);
    }

private:
    std::string _host;
};

class key_files {
public:
    [[nodiscard]] std::string path(const std::string& name) const { return _folder.path() / name; }

    [[nodiscard]] std::string make(const std::string& name) const {
        run_uhca({"cable", "key", path(name)});
        return path(name);
    }

private:
    scratch_folder _folder;
};

} // namespace uhca::test
