#include "ipoib/daemon_session.h"

#include "cm/network_sockets.h"
#include "fabric/bell.h"
#include "fabric/words.h"

#include <cstdio>

namespace uhca::ipoib {

using fabric::ipoib_request;
using fabric::words_of;

daemon_session::daemon_session(os::event_loop& loop, const std::string& folder,
                               const std::string& host, std::uint8_t port, int interface_index)
    : _loop(loop), _daemon(os::open_file(folder, O_PATH | O_DIRECTORY).get()) {
    const auto sockets = cm::network_sockets::here();
    auto [text, bell] = _daemon.ask(fabric::ipoib_service_name,
                                    words_of(ipoib_request::open, host, port, interface_index),
                                    {sockets.for_queries.get(), sockets.for_changes.get()});
    _number = fabric::word_reader{text}.value<std::uint64_t>();
    _bell = std::move(bell);
    _on_bell = loop.watch(_bell.get(), [this] { collect(); });
}

// Tickets are dropped in destructors, so this does not throw: without its daemon the link ends.
std::string daemon_session::ask(ipoib_request kind, const std::string& words) {
    try {
        return _daemon.ask(fabric::ipoib_service_name, words_of(kind, _number) + words).text;
    } catch (const std::system_error& error) {
        if (!os::is_ready(_daemon.socket(), 0)) {
            std::fprintf(stderr, "uhca: %s\n", error.what());
        }
        _loop.stop();
        return {};
    }
}

daemon_session::ticket daemon_session::begin(ipoib_request kind, const std::string& words,
                                             handler on_outcome) {
    const std::uint64_t number = ++_tickets;
    ask(kind, words_of(number) + words);
    _handlers.emplace(number, std::move(on_outcome));
    return {this, [number](daemon_session* self) {
                self->_handlers.erase(number);
                self->ask(ipoib_request::release, words_of(number));
            }};
}

void daemon_session::collect() {
    if (!fabric::hear(_bell)) {
        _loop.stop();
        return;
    }
    const std::string news = ask(ipoib_request::collect, {});
    for (fabric::word_reader words{news}; !words.at_end();) {
        const auto outcome = words.value<fabric::ipoib_outcome>();
        if (const auto found = _handlers.find(outcome.ticket); found != _handlers.end()) {
            const handler on_outcome = found->second; // it may drop its own ticket
            on_outcome(outcome);
        }
    }
}

daemon_session::ticket daemon_session::find_path(const ib::gid& destination, std::uint16_t pkey,
                                                 handler on_outcome) {
    using record = ib::sa::path_record;
    ib::sa::query<record> wanted;
    wanted.with(record::dgid, destination).with(record::pkey, pkey);
    return begin(ipoib_request::find_path, words_of(wanted), std::move(on_outcome));
}

daemon_session::ticket daemon_session::join(const member_query& wanted, handler on_outcome) {
    return begin(ipoib_request::join, words_of(wanted), std::move(on_outcome));
}

daemon_session::ticket daemon_session::join_like_broadcast(const member_query& wanted,
                                                           std::uint16_t pkey, handler on_outcome) {
    return begin(ipoib_request::join_like_broadcast, words_of(wanted, pkey), std::move(on_outcome));
}

void daemon_session::note(const std::string& sentence) {
    ask(ipoib_request::note, words_of(sentence));
    // The link goes on if nobody reads this.
    std::puts(sentence.c_str());
    std::fflush(stdout);
}

} // namespace uhca::ipoib
