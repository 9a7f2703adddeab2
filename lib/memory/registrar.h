#pragma once

#include "memory/placement.h"
#include "memory/views.h"

namespace uhca::memory {

// The daemon, as a process's registry sees it.
class registrar {
public:
    registrar() = default;
    registrar(const registrar&) = delete;
    registrar& operator=(const registrar&) = delete;
    virtual ~registrar() = default;

    // Makes a backing of part of `file`, or with -1 of the process's arena. `none` if refused.
    [[nodiscard]] virtual backing_handle share(int file, backing_extent extent) noexcept = 0;
    virtual void unshare(backing_handle backing) noexcept = 0;

    // Returns when no copy to or from the region is under way or deferred. Requests then wait until
    // it is placed or revoked.
    virtual void suspend(region_name region) noexcept = 0;
    // The same, but false rather than wait for a copy that takes long. Place it again either way.
    [[nodiscard]] virtual bool suspend_at_once(region_name region) noexcept = 0;
    virtual void place(region_name region, const placement& where) noexcept = 0;
    virtual void revoke(region_name region) noexcept = 0;
};

} // namespace uhca::memory
