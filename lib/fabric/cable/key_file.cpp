#include "fabric/cable/key_file.h"

#include "os/file.h"
#include "subnet/text_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <unistd.h>

namespace uhca::fabric::cable {

namespace fs = std::filesystem;

key read_key(const fs::path& file) {
    constexpr std::size_t longest_file = 4096;
    std::error_code unreadable;
    const fs::file_status status = fs::status(file, unreadable);
    if (is_regular_file(status) &&
        (status.permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
            fs::perms::none) {
        throw std::runtime_error(fmt::format(
            "other users have access to the key {}; run 'chmod 600' on it", file.native()));
    }
    const auto refusal = [&file] {
        return std::runtime_error(fmt::format(
            "{} holds no key, which is 64 hexadecimal digits; make one with 'uhca cable key FILE'",
            file.native()));
    };
    std::string digits;
    try {
        digits = subnet::to_utf8(subnet::read_whole_file(file, longest_file));
    } catch (const std::system_error& error) {
        if (error.code().value() == EFBIG || error.code().value() == EILSEQ) {
            throw refusal();
        }
        os::fail(error.code().value(), "cannot read the key " + file.native());
    }
    if (constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
        digits.starts_with(byte_order_mark)) {
        digits.erase(0, byte_order_mark.size());
    }
    std::erase_if(digits, [](unsigned char each) { return std::isspace(each) != 0; });
    key found{};
    std::size_t length = 0;
    if (digits.size() != 2 * found.size() ||
        OPENSSL_hexstr2buf_ex(found.data(), found.size(), &length, digits.c_str(), '\0') != 1 ||
        length != found.size()) {
        throw refusal();
    }
    return found;
}

void write_new_key(const fs::path& file) {
    key made{};
    if (RAND_priv_bytes(made.data(), static_cast<int>(made.size())) != 1) {
        throw std::runtime_error("OpenSSL has no random numbers for a key");
    }
    const std::string text = fmt::format("{:02x}\n", fmt::join(made, ""));
    const std::string what = "cannot write a new key to " + file.native();
    const os::unique_fd created{os::checked(
        open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), what.c_str())};
    if (const ssize_t written = write(created.get(), text.data(), text.size());
        written != std::ssize(text)) {
        const int error = written < 0 ? errno : ENOSPC;
        unlink(file.c_str());
        os::fail(error, what);
    }
}

} // namespace uhca::fabric::cable
