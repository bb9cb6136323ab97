// What the process may use of the machine.
#pragma once

#include <cstddef>
#include <optional>

namespace gleaner::os {

// The lowest limit of its memory cgroup and of those above it, in either version of cgroups.
std::optional<std::size_t> cgroup_memory_limit();

// The CPUs that the calling thread may run on.
std::size_t processor_count();

}  // namespace gleaner::os
