// What the process may use of the machine.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace gleaner::os {

// The lowest limit of its memory cgroup and of those above it, in either version of cgroups.
// One that only throttles counts too. `root` is where /proc and /sys are.
std::optional<std::size_t> cgroup_memory_limit(std::string_view root = "");

// Whether `ulimit -v` or `-d` is set, so that unused mappings cost the program something.
bool addresses_are_limited();
// Only `ulimit -d`.
bool data_is_limited();

// The CPUs that the calling thread may run on.
std::size_t processor_count();

// The same, or fewer if a cgroup's quota allows less than their time.
std::size_t usable_processors(std::string_view root = "");

}  // namespace gleaner::os
