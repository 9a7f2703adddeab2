// The hosts of two_switches.net, both opened by the test's own process.
#pragma once

#include "support/command.h"
#include "support/expect.h"
#include "support/settings.h"

#include <cstdlib>

namespace uhca::test {

inline device open_on(const std::string& host) {
    setenv("UHCA_NODE", add_host(host).c_str(), 1); // NOLINT(concurrency-mt-unsafe)
    return {};
}

// Skips other events on the way.
inline verdict hears(const device& hca, ibv_event_type type, int port = 0) {
    while (const std::optional<ibv_async_event> event = hca.next_event()) {
        if (event->event_type == type && (port == 0 || event->element.port_num == port)) {
            return testing::AssertionSuccess();
        }
    }
    return testing::AssertionFailure() << "no event: " << ibv_event_type_str(type);
}

class pulled_cable {
public:
    explicit pulled_cable(std::string end) : _end(std::move(end)) {
        run_uhca({"link", "down", _end});
    }
    pulled_cable(const pulled_cable&) = delete;
    pulled_cable& operator=(const pulled_cable&) = delete;
    ~pulled_cable() { run_uhca({"link", "up", _end}); }

private:
    std::string _end;
};

class two_hosts : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_TRUE(wait_until([] {
            return run_uhca({"status"}).find("7 cables, 7 of them active") != std::string::npos;
        }));
        while (near.next_event({}) || far.next_event({})) {
        }
    }

    static void connect_across(const endpoint& here, const endpoint& there,
                               const link_options& link = {}) {
        here.qp.connect(there.qp.address(link.port), link);
        there.qp.connect(here.qp.address(link.port), link);
    }

    // In this order, so that the process is on "near" afterwards.
    device far = open_on("far");
    device near = open_on("near");
};

} // namespace uhca::test
