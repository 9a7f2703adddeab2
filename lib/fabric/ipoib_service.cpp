// The daemon's side of ipoib_requests.h.

#include "cm/addresses.h"
#include "driver/kernel/kernel.h"
#include "fabric/bell.h"
#include "fabric/ipoib_requests.h"
#include "fabric/lookup.h"
#include "fabric/service.h"
#include "subnet/network.h"
#include "subnet/sa_client.h"

namespace uhca::fabric {
namespace {

constexpr std::chrono::seconds path_patience{2};

struct session {
    subnet::port& port;
    cm::address_table::tenure addresses;
    bell news{};
    std::map<std::uint64_t, subnet::sa_client::ticket> tickets{};
    std::map<std::uint64_t, ipoib_outcome> outcomes{};

    void report(const ipoib_outcome& outcome) {
        outcomes.insert_or_assign(outcome.ticket, outcome);
        news.ring();
    }
};

class ipoib_service final : public service {
public:
    explicit ipoib_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& files) override {
        const auto kind = request.value<ipoib_request>();
        if (kind == ipoib_request::open) {
            return open(request, files);
        }
        const auto found = _sessions.find(request.value<std::uint64_t>());
        if (found == _sessions.end()) {
            os::fail(EINVAL);
        }
        session& asker = found->second;
        service_reply reply;
        if (kind == ipoib_request::collect) {
            for (const auto& [ticket, outcome] : std::exchange(asker.outcomes, {})) {
                reply.text += words_of(outcome);
            }
        } else if (kind == ipoib_request::note) {
            _core.log.record("ipoib", asker.port.owner.name, request.text());
        } else if (const auto ticket = request.value<std::uint64_t>();
                   kind == ipoib_request::release) {
            asker.tickets.erase(ticket);
        } else {
            asker.tickets[ticket] = ask_sa(asker, kind, ticket, request);
        }
        return reply;
    }

private:
    service_reply open(word_reader request, std::vector<os::unique_fd>& files) {
        driver::host_driver& host = host_named(_core, request.text());
        if (files.size() != 2) {
            os::fail(EINVAL);
        }
        subnet::port& port = host.node.port_at(request.value<std::uint8_t>());
        auto addresses = _core.addresses->attach_interface(
            {host.hca.id, port.number}, {std::move(files[0]), std::move(files[1])},
            request.value<int>());
        const std::uint64_t number = ++_opened;
        session& added =
            _sessions.emplace(number, session{port, std::move(addresses)}).first->second;
        return {words_of(number), added.news.listening_end(), {&added, [this, number](session*) {
                                                                   _sessions.erase(number);
                                                               }}};
    }

    subnet::sa_client::ticket ask_sa(session& asker, ipoib_request kind, std::uint64_t ticket,
                                     word_reader request) {
        if (kind == ipoib_request::find_path) {
            return _core.sa.find_path(asker.port, request.value<subnet::path_query>(),
                                      path_patience,
                                      [&asker, ticket](int error, const ib::sa::path_record& path) {
                                          asker.report({ticket, error, path, {}});
                                      });
        }
        const auto wanted = request.value<subnet::member_query>();
        const auto on_outcome = [&asker, ticket](int error, const ib::sa::member_record& group) {
            asker.report({ticket, error, {}, group});
        };
        return kind == ipoib_request::join
                   ? _core.sa.join(asker.port, wanted, on_outcome)
                   : _core.sa.join_like_broadcast(asker.port, request.value<std::uint16_t>(),
                                                  wanted, on_outcome);
    }

    driver::kernel& _core;
    std::map<std::uint64_t, session> _sessions;
    std::uint64_t _opened = 0;
};

} // namespace

std::unique_ptr<service> make_ipoib_service(driver::kernel& core) {
    return std::make_unique<ipoib_service>(core);
}

} // namespace uhca::fabric
