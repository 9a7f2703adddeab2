// The fabric's faults. faults/request.h is the other side.

#include "driver/kernel/kernel.h"
#include "fabric/faults/fault.h"
#include "fabric/service.h"

#include <fmt/core.h>
#include <ranges>

namespace uhca::fabric {
namespace {

constexpr std::size_t max_faults = 1024;

class faults_service final : public service {
public:
    explicit faults_service(driver::kernel& core) : _core(core) {}

    service_reply answer(word_reader request, std::vector<os::unique_fd>& /*files*/) override {
        const auto verb = request.value<fault_verb>();
        if (verb == fault_verb::add) {
            return {words_of(
                add({fault_id{_added + 1}, request.text(), request.value<fault_settings>()}))};
        }
        const auto chosen = select(request.value<std::optional<fault_id>>());
        service_reply reply;
        for (const auto& [id, each] : chosen) {
            if (verb == fault_verb::list) {
                reply.text += words_of(id, each.kind, each.target, each.active->effect(),
                                       each.active->hits());
            } else {
                announce(id, each, fmt::format("is cleared; hits: {}", each.active->hits()));
            }
        }
        if (verb == fault_verb::clear) {
            _faults.erase(chosen.begin(), chosen.end());
        }
        return reply;
    }

private:
    struct entry {
        fault_kind kind;
        std::string target;
        std::unique_ptr<fault> active;
    };
    using table = std::map<fault_id, entry>;

    fault_id add(const fault_order& order) {
        if (_faults.size() == max_faults) {
            os::fail(ENOSPC, fmt::format("a fabric has at most {} faults; clear some", max_faults));
        }
        const fault_kind kind = order.settings.kind;
        entry added{kind, order.target,
                    kind <= fault_kind::rate ? make_link_fault(_core, order)
                                             : make_device_fault(_core, order)};
        announce(order.id, added, added.active->effect());
        _faults.emplace(order.id, std::move(added));
        return fault_id{++_added};
    }

    std::ranges::subrange<table::iterator> select(std::optional<fault_id> id) {
        if (!id) {
            return _faults;
        }
        const auto [first, end] = _faults.equal_range(*id);
        if (first == end) {
            os::fail(ENOENT, fmt::format("there is no fault {}; 'uhca fault list' shows them",
                                         static_cast<std::uint64_t>(*id)));
        }
        return {first, end};
    }

    void announce(fault_id id, const entry& about, const std::string& predicate) {
        _core.log.record("fault", about.target,
                         fmt::format("fault {} {}", static_cast<std::uint64_t>(id), predicate));
    }

    driver::kernel& _core;
    table _faults;
    std::uint64_t _added = 0;
};

} // namespace

std::unique_ptr<service> make_faults_service(driver::kernel& core) {
    return std::make_unique<faults_service>(core);
}

} // namespace uhca::fabric
