// A file in memory, which carries what is too long for a message.
#pragma once

#include "os/file.h"

#include <string_view>
#include <sys/mman.h>
#include <unistd.h>

namespace uhca::os {

inline void write_sheet(int sheet, std::string_view text) {
    os::checked(ftruncate(sheet, 0), "ftruncate");
    if (os::checked(pwrite(sheet, text.data(), text.size(), 0), "write") != std::ssize(text)) {
        os::fail(EFBIG, "write");
    }
}

[[nodiscard]] inline os::unique_fd make_sheet(std::string_view text) {
    os::unique_fd sheet{os::checked(memfd_create("uhca-sheet", MFD_CLOEXEC), "memfd_create")};
    write_sheet(sheet.get(), text);
    return sheet;
}

[[nodiscard]] inline std::string read_sheet(int sheet) {
    std::string text(os::checked(lseek(sheet, 0, SEEK_END), "lseek"), '\0');
    text.resize(os::checked(pread(sheet, text.data(), text.size(), 0), "read"));
    return text;
}

} // namespace uhca::os
