#include "fabric/control.h"

#include "driver/client.h"
#include "fabric/address_requests.h"
#include "os/sheet.h"

namespace uhca::fabric {

namespace requests = driver::requests;

control_connection::control_connection(int folder) : _socket(driver::connect_to_daemon(folder)) {}

void control_connection::ensure_host(const host_request& host) {
    // Any longer name is refused as well, and would not fit a message.
    constexpr std::size_t longest_sent = 256;
    driver::call(
        _socket.get(),
        requests::ensure_host{
            {}, host.model.has_value(), host.model.value_or(hw::chip{}), host.mtu.value_or(0)},
        driver::bytes_of(std::string_view{host.name}.substr(0, longest_sent)));
    reside(*this, host.name);
}

os::unique_fd control_connection::lease() {
    const os::unique_fd self = os::own_pidfd();
    return driver::call(_socket.get(), requests::lease{}, {}, std::array{self.get()}).file;
}

void control_connection::persist() {
    driver::call(_socket.get(), requests::persist{});
}

std::string control_connection::status() {
    const os::unique_fd file = driver::call(_socket.get(), requests::status{}).file;
    if (!file) {
        os::fail(EPROTO, "the fabric's daemon sent no status");
    }
    return os::read_sheet(file.get());
}

control_connection::service_answer control_connection::ask(const std::string& service,
                                                           const std::string& words,
                                                           const std::vector<int>& files) {
    const os::unique_fd sheet = os::make_sheet(words);
    std::vector<int> sent{sheet.get()};
    sent.insert(sent.end(), files.begin(), files.end());
    os::unique_fd file =
        driver::call(_socket.get(), requests::service{}, driver::bytes_of(service), sent).file;
    return {os::read_sheet(sheet.get()), std::move(file)};
}

void control_connection::shut_down() {
    driver::call(_socket.get(), requests::shut_down{});
    os::message none;
    static_cast<void>(os::receive_message(_socket.get(), none));
}

} // namespace uhca::fabric
