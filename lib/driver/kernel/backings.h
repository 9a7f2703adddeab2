#pragma once

#include "driver/kernel/objects.h"

namespace uhca::driver {

// The files behind all backings, which the daemon hands to whoever needs to map one.
class backing_table {
public:
    explicit backing_table(hca::device& engine);

    // `path_only` is the program's file, or empty for the member's arena.
    [[nodiscard]] memory::backing_handle add(member& owner, const os::unique_fd& path_only,
                                             memory::backing_extent extent);
    [[nodiscard]] memory::opened_backing open(memory::backing_handle handle,
                                              memory::process_id viewer);

    // Has those processes drop their handles on whatever has been retired.
    void tell_of_retirement(const std::set<memory::process_id>& viewers);

private:
    hca::device& _engine;
    number_pool _handles;
    std::size_t _most_files;
    std::size_t _files = 0;
    std::unordered_map<memory::backing_handle, backing*> _live;
};

} // namespace uhca::driver
