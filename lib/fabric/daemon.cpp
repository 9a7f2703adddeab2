#include "fabric/daemon.h"

#include "driver/kernel/member_requests.h"
#include "driver/kernel/served_file.h"
#include "fabric/cables_service.h"
#include "fabric/service.h"
#include "fabric/status.h"
#include "os/names.h"
#include "os/sheet.h"

#include <csignal>
#include <list>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>

namespace uhca::fabric {
namespace {

using driver::reply;
using driver::request_kind;
namespace requests = driver::requests;

struct connection {
    os::unique_fd socket;
    os::event_loop::wait on_message{};
    bool greeted = false;
    memory::process_id member = memory::process_id::none;
    bool is_lifeline = false;
    os::message request{};
    os::event_loop::wait next_attempt{};
    std::vector<std::shared_ptr<void>> kept_for_services{};
};

// A pidfd, or the write end of a pipe: either keeps the fabric up until it becomes ready.
struct lease {
    os::unique_fd file;
    os::event_loop::wait until_ended{};
};

class daemon {
public:
    daemon(const std::filesystem::path& folder, os::unique_fd listener)
        : _folder(folder), _listener(std::move(listener)),
          _kernel(_loop, folder / names::hosts, [this](memory::process_id id) { forget(id); }) {}

    void run() {
        listen();
        // Whoever started it may have died before connecting.
        const auto first_look = _loop.after(std::chrono::seconds{1}, [this] { stop_if_unused(); });
        _loop.run();
    }

private:
    void listen() {
        _on_connection = _loop.watch(_listener.get(), [this] { accept_all(); });
    }

    void accept_all() {
        while (os::unique_fd socket{
            accept4(_listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
            if (os::peer_is_same_user(socket.get())) {
                connection& added = _connections.emplace_back(connection{std::move(socket)});
                added.on_message =
                    _loop.watch(added.socket.get(), [this, &added] { receive(added); });
            }
        }
        if (errno == EMFILE || errno == ENFILE) {
            _on_connection = _loop.after(std::chrono::milliseconds{50}, [this] { listen(); });
        }
    }

    void receive(connection& from) {
        os::message received;
        const int error = os::receive_message(from.socket.get(), received);
        if (error == EAGAIN) {
            return;
        }
        if (error != 0 || from.next_attempt) {
            drop(from);
            return;
        }
        from.request = std::move(received);
        attempt(from, driver::first_patience);
    }

    void attempt(connection& from, std::chrono::microseconds patience) {
        from.next_attempt.reset();
        std::int32_t error = 0;
        std::optional<reply> answer;
        try {
            answer = handle(from);
        } catch (const driver::try_again&) {
            from.next_attempt = _loop.after(patience, [this, &from, patience] {
                attempt(from, driver::next_patience(patience));
            });
            return;
        } catch (const std::system_error& refusal) {
            error = refusal.code().value();
            driver::append_bytes(answer.emplace().bytes, driver::bytes_of(os::cause_of(refusal)));
        } catch (const std::bad_alloc&) {
            error = ENOMEM;
            answer.emplace();
        }
        from.request = {};
        if (!answer) {
            return;
        }
        std::vector<std::byte> bytes;
        driver::append(bytes, error);
        driver::append_bytes(bytes, answer->bytes);
        const int file = answer->file.get();
        if (os::send_message(from.socket.get(), bytes, {&file, answer->file ? 1U : 0U}) != 0) {
            drop(from);
        }
    }

    // Empty for the one request that has no answer.
    std::optional<reply> handle(connection& from) {
        driver::reader in{from.request.bytes};
        const auto kind = in.take<request_kind>();
        if (from.request.lost_fds) {
            os::fail(EMFILE, "the fabric's daemon has run out of file descriptors");
        }
        if (!from.greeted) {
            return greet(from, kind, in);
        }
        if (from.member == memory::process_id::none) {
            return serve_stranger(from, kind, in);
        }
        if (kind == request_kind::notify) {
            _kernel.visit(in.take<requests::notify>().object);
            return std::nullopt;
        }
        return serve_member(_kernel, _kernel.members.at(from.member), kind, in, from.request.fds);
    }

    static reply greet(connection& from, request_kind kind, driver::reader in) {
        static_cast<void>(in.take<requests::hello>());
        if (kind != request_kind::hello || in.text() != driver::build_identity()) {
            os::fail(EPROTO, "the fabric is run by another version of uhca, " +
                                 driver::build_identity() +
                                 "; end it with that version's 'uhca down', or set UHCA_FABRIC to "
                                 "another folder");
        }
        from.greeted = true;
        return reply::of();
    }

    reply serve_stranger(connection& from, request_kind kind, driver::reader in) {
        std::vector<os::unique_fd>& files = from.request.fds;
        switch (kind) {
        case request_kind::ensure_host: {
            const auto request = in.take<requests::ensure_host>();
            _kernel.ensure_host(request, in.text());
            return reply::of();
        }
        case request_kind::lease: {
            if (files.size() != 1) {
                os::fail(EINVAL);
            }
            os::pipe_ends ends = os::make_pipe();
            add_lease(std::move(files.front()));
            add_lease(std::move(ends.write));
            return reply::of({}, std::move(ends.read));
        }
        case request_kind::persist:
            _persistent = true;
            return reply::of();
        case request_kind::status:
            return reply::of({}, os::make_sheet(describe(_kernel, _folder, _persistent,
                                                         list_cables(_services))));
        case request_kind::service:
            static_cast<void>(in.take<requests::service>());
            return consult(_services.named(in.text()), from);
        case request_kind::shut_down:
            _loop.stop();
            return reply::of();
        case request_kind::open_file:
        case request_kind::use_file:
        case request_kind::close_file:
            return _files.serve(kind, in, files);
        case request_kind::join: {
            const auto request = in.take<requests::join>();
            if (request.lacks_pidfd) {
                files.insert(files.begin(), os::peer_pidfd(from.socket.get()));
            }
            os::unique_fd shared = os::duplicate(_kernel.fabric.file());
            const driver::member& joined = _kernel.join(request, in.text(), std::move(files));
            from.member = joined.id;
            from.is_lifeline = true;
            return reply::of(requests::membership{joined.id, joined.slot.generation.get(),
                                                  joined.slot.ways.get()},
                             std::move(shared));
        }
        case request_kind::attach: {
            const requests::membership claimed = in.take<requests::attach>().member;
            if (driver::find_object(_kernel.members, claimed.id).slot.generation.get() !=
                claimed.generation) {
                os::fail(EIO);
            }
            from.member = claimed.id;
            return reply::of();
        }
        default:
            os::fail(EINVAL);
        }
    }

    static reply consult(service& asked, connection& from) {
        const std::vector<os::unique_fd>& sent = from.request.fds;
        if (sent.empty()) {
            os::fail(EINVAL);
        }
        // Copies, since the request may have to be tried again.
        std::vector<os::unique_fd> files;
        for (const os::unique_fd& file : std::span{sent}.subspan(1)) {
            files.push_back(os::duplicate(file.get()));
        }
        service_reply answer = asked.answer(word_reader{os::read_sheet(sent.front().get())}, files);
        os::write_sheet(sent.front().get(), answer.text);
        if (answer.while_connected) {
            from.kept_for_services.push_back(std::move(answer.while_connected));
        }
        return reply::of({}, std::move(answer.file));
    }

    void add_lease(os::unique_fd file) {
        if (os::is_ready(file.get(), POLLIN)) {
            return; // it has ended, or is a file that cannot be waited for
        }
        const auto added = _leases.insert(_leases.end(), lease{std::move(file)});
        added->until_ended = _loop.watch(added->file.get(), [this, added] {
            _leases.erase(added);
            stop_if_unused();
        });
    }

    void drop(connection& closed) {
        if (closed.is_lifeline) {
            _kernel.leave(_kernel.members.at(closed.member));
        }
        _connections.remove_if([&closed](const connection& other) { return &other == &closed; });
        stop_if_unused();
    }

    // A forked child may still hold a departed member's sockets.
    void forget(memory::process_id departed) {
        _connections.remove_if(
            [departed](const connection& other) { return other.member == departed; });
        stop_if_unused();
    }

    void stop_if_unused() {
        if (!_persistent && _connections.empty() && _leases.empty() && _kernel.members.empty()) {
            _loop.stop();
        }
    }

    std::filesystem::path _folder;
    os::unique_fd _listener;
    os::event_loop _loop;
    driver::kernel _kernel;
    service_table _services{_kernel};
    driver::file_table _files{_kernel};
    os::event_loop::wait _on_connection;
    std::list<connection> _connections;
    std::list<lease> _leases;
    bool _persistent = false;
};

} // namespace

void serve(const std::filesystem::path& folder, os::unique_fd listener,
           const std::function<void()>& clean_up) {
    for (const int harmless : {SIGPIPE, SIGXFSZ}) {
        static_cast<void>(std::signal(harmless, SIG_IGN));
    }
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    std::unique_ptr<daemon> running;
    try {
        running = std::make_unique<daemon>(folder, std::move(listener));
        running->run();
    } catch (...) {
        clean_up();
        throw;
    }
    clean_up();
}

} // namespace uhca::fabric
