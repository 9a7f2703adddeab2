#include "subnet/text_file.h"

#include "os/file.h"

#include <fcntl.h>
#include <iconv.h>
#include <memory>
#include <optional>
#include <sys/stat.h>
#include <unistd.h>

namespace uhca::subnet {
namespace {

using namespace std::string_view_literals;

std::optional<std::string> decode(std::string& bytes, const char* encoding) {
    constexpr std::size_t worst_growth = 3;
    iconv_t opened = iconv_open("UTF-8", encoding);
    os::checked(reinterpret_cast<std::intptr_t>(opened), "iconv_open");
    const std::unique_ptr<void, int (*)(iconv_t)> converter{opened, iconv_close};

    std::string text(bytes.size() * (encoding == "UTF-8"sv ? 1 : worst_growth), '\0');
    char* in = bytes.data();
    char* out = text.data();
    std::size_t unread = bytes.size();
    std::size_t room = text.size();
    iconv(opened, &in, &unread, &out, &room);
    text.resize(text.size() - room);
    return unread == 0 ? std::optional{std::move(text)} : std::nullopt;
}

} // namespace

std::string read_whole_file(const std::filesystem::path& file, std::size_t limit) {
    const os::unique_fd opened = os::open_file(file, O_RDONLY);
    struct stat status{};
    os::checked(opened ? fstat(opened.get(), &status) : -1, "open");
    if (std::cmp_greater(status.st_size, limit)) {
        os::fail(EFBIG);
    }
    std::string bytes;
    std::string block(std::size_t{1} << 16, '\0');
    while (const ssize_t got = os::checked(
               TEMP_FAILURE_RETRY(read(opened.get(), block.data(), block.size())), "read")) {
        bytes.append(block, 0, got);
        if (bytes.size() > limit) {
            os::fail(EFBIG);
        }
    }
    return bytes;
}

std::string to_utf8(std::string bytes) {
    std::optional<std::string> text;
    if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
        text = decode(bytes, "UTF-32");
    } else if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
        text = decode(bytes, "UTF-16");
    } else if (text = decode(bytes, "UTF-8"); !text) {
        text = decode(bytes, "WINDOWS-1252");
    }
    if (!text || text->find('\0') != std::string::npos) {
        os::fail(EILSEQ);
    }
    return std::move(*text);
}

std::string_view utf8_prefix(std::string_view text, std::size_t limit) {
    const auto continues = [](char byte) { return (static_cast<unsigned char>(byte) >> 6) == 2; };
    while (limit > 0 && limit < text.size() && continues(text[limit])) {
        --limit;
    }
    return text.substr(0, limit);
}

} // namespace uhca::subnet
