// What `uhca controller` asks of the daemon. Each request begins with its kind and the host's name,
// and controllers come back each after its slot.
#pragma once

#include "fabric/words.h"
#include "subnet/io_unit.h"

namespace uhca::fabric {

inline constexpr const char* controllers_service_name = "controllers";

enum class controller_request : std::uint8_t {
    add,    // a controller; gets it back, filled in
    remove, // a slot
    list,
};

[[nodiscard]] inline std::string controller_words(const subnet::io_controller& controller) {
    std::string words =
        words_of(controller.profile, controller.description, controller.services.size());
    for (const subnet::io_service& service : controller.services) {
        words += words_of(service.name, service.id);
    }
    return words;
}

[[nodiscard]] inline subnet::io_controller take_controller(word_reader& words) {
    subnet::io_controller controller{words.value<subnet::io_profile>(), words.text()};
    for (auto left = words.value<std::size_t>(); left > 0; --left) {
        controller.services.push_back({words.text(), words.value<std::uint64_t>()});
    }
    return controller;
}

} // namespace uhca::fabric
