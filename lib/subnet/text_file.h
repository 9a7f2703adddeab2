// Text files as people save them.
#pragma once

#include <filesystem>
#include <string>

namespace uhca::subnet {

// Also a pipe. Throws std::system_error, with EFBIG past `limit`.
[[nodiscard]] std::string read_whole_file(const std::filesystem::path& file, std::size_t limit);

// From UTF-8, from UTF-16 or UTF-32 with a byte order mark, or from Windows-1252. Throws
// std::system_error with EILSEQ for anything else.
[[nodiscard]] std::string to_utf8(std::string bytes);

// At most `limit` bytes, and only whole characters.
[[nodiscard]] std::string_view utf8_prefix(std::string_view text, std::size_t limit);

} // namespace uhca::subnet
