#include "api/call.h"

#include "os/names.h"

#include <array>
#include <fcntl.h>
#include <pthread.h>
#include <uhca/error.h>

namespace uhca::api {
namespace {

// Of a fixed size, so that reporting a failure cannot fail.
using error_text = std::array<char, 512>;

error_text& last_error() {
    thread_local error_text text{};
    return text;
}

std::int64_t refuse(int error, std::string_view cause) {
    error_text& text = last_error();
    text[cause.copy(text.data(), text.size() - 1)] = '\0';
    errno = error;
    return -1;
}

std::string required_variable(const char* name) {
    const char* value = std::getenv(name); // NOLINT(concurrency-mt-unsafe)
    if (value == nullptr || *value == '\0') {
        os::fail(ENODEV, "this process is on no fabric; start it with 'uhca run'");
    }
    return value;
}

std::int64_t connect_and_run(const std::function<std::int64_t(fabric::control_connection&)>& body) {
    try {
        const os::unique_fd folder =
            os::open_file(required_variable(names::fabric_variable), O_PATH | O_DIRECTORY);
        if (!folder) {
            os::fail(errno, "cannot open the fabric's folder");
        }
        fabric::control_connection daemon{folder.get()};
        return body(daemon);
    } catch (const std::system_error& refusal) {
        const std::string cause = os::cause_of(refusal);
        return refuse(refusal.code().value(), cause.empty() ? refusal.what() : cause);
    }
}

} // namespace

std::string own_host() {
    return required_variable(names::host_variable);
}

std::int64_t call(const std::function<std::int64_t(fabric::control_connection&)>& body) noexcept {
    int cancellation = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    std::int64_t result = 0;
    try {
        result = connect_and_run(body);
    } catch (const std::bad_alloc&) {
        result = refuse(ENOMEM, "out of memory");
    }
    pthread_setcancelstate(cancellation, nullptr);
    return result;
}

} // namespace uhca::api

const char* uhca_last_error() {
    return uhca::api::last_error().data();
}
