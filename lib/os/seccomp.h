// Runs a seccomp filter in user space, to learn what it would do without finding out the hard way.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <cstdint>
#include <span>

#include "lib/base/relaxed.h"

namespace gleaner::os {

// Returns the filter's answer. A filter that the kernel would refuse gives
// SECCOMP_RET_KILL_PROCESS.
std::uint32_t run_filter(std::span<const sock_filter> program, const seccomp_data& call);

// Whether this thread has any filter. It makes only calls that the loader has made too.
bool is_filtered();

// Set once `forbidden_calls` covers an inherited filter too.
inline constinit Relaxed<bool> filter_is_known;

// Whether the allocator may make a call that glibc's would not, and that systemd's filter, for one,
// kills for.
bool may_make_unusual_calls();

}  // namespace gleaner::os
