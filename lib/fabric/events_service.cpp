// Asked with the last serial that was seen, and whether a bell is wanted: a pipe that gets a byte
// at each new event. Answers with the events after that serial.

#include "driver/kernel/kernel.h"
#include "fabric/service.h"

#include <fcntl.h>

namespace uhca::fabric {
namespace {

class events_service final : public service {
public:
    explicit events_service(subnet::event_log& log) : _log(log) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        service_reply reply;
        for (const subnet::event& each : _log.after(request.value<std::uint64_t>())) {
            reply.text +=
                words_of(each.serial, each.time, each.kind, each.node, each.sentence, each.count);
        }
        if (request.value<bool>()) {
            os::pipe_ends ends = os::make_pipe();
            os::checked(fcntl(ends.write.get(), F_SETFL, O_NONBLOCK), "fcntl");
            reply.file = std::move(ends.read);
            reply.while_connected =
                _log.watch([bell = std::make_shared<os::unique_fd>(std::move(ends.write))] {
                    // A full pipe is ringing already.
                    [[maybe_unused]] const ssize_t written = write(bell->get(), "", 1);
                });
        }
        return reply;
    }

private:
    subnet::event_log& _log;
};

} // namespace

std::unique_ptr<service> make_events_service(driver::kernel& core) {
    return std::make_unique<events_service>(core.log);
}

} // namespace uhca::fabric
