// Asked with the last serial that was seen, and whether a bell is wanted, which rings at each new
// event. Answers with the events after that serial.

#include "driver/kernel/kernel.h"
#include "fabric/bell.h"
#include "fabric/service.h"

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
            const auto news = std::make_shared<bell>();
            reply.file = news->listening_end();
            reply.while_connected = _log.watch([news] { news->ring(); });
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
