// Runs a seccomp filter in user space, to learn what it would do without finding out the hard way.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>

#include <cstdint>
#include <span>

namespace gleaner::os {

// Returns the filter's answer. A filter that the kernel would refuse gives
// SECCOMP_RET_KILL_PROCESS.
std::uint32_t run_filter(std::span<const sock_filter> program, const seccomp_data& call);

}  // namespace gleaner::os
