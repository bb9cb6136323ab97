#include "lib/os/limits.h"

#include <array>
#include <bit>
#include <tuple>

#include "lib/os/file.h"

namespace gleaner::os {

std::optional<std::size_t> cgroup_memory_limit() {
  constexpr std::size_t kUnlimited = std::size_t{1} << 60;
  std::size_t lowest = kUnlimited;
  const OpenFile groups("/proc/self/cgroup");
  std::ignore = groups.for_each_line([&](std::string_view line) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string_view::npos) return;
    line.remove_prefix(std::min(line.find('/'), line.size()));
    // Inside a container the group is mounted at the top, and the longer paths do not exist.
    for (;; line.remove_suffix(line.size() - line.rfind('/'))) {
      const OpenFile file((Text() << "/sys/fs/cgroup" << (unified ? "" : "/memory") << line
                                  << (unified ? "/memory.max" : "/memory.limit_in_bytes"))
                              .c_str());
      lowest = std::min(lowest, file.number_after("").value_or(kUnlimited));
      if (line.empty()) break;
    }
  });
  return lowest < kUnlimited ? std::optional(lowest) : std::nullopt;
}

std::size_t processor_count() {
  std::array<std::uint64_t, 128> allowed{};
  call(SYS_sched_getaffinity, 0, sizeof allowed, allowed.data());
  std::size_t count = 0;
  for (const std::uint64_t word : allowed) count += std::popcount(word);
  return std::max<std::size_t>(count, 1);
}

}  // namespace gleaner::os
