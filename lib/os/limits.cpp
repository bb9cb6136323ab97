#include "lib/os/limits.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>

#include "lib/base/fields.h"
#include "lib/os/file.h"

namespace gleaner::os {
namespace {

// `head` is such as "3:cpuacct,cpu:".
bool lists(std::string_view head, std::string_view controller) {
  for (std::size_t end = 0; (end = head.find_first_of(":,")) != head.npos;) {
    if (std::string_view(head.data(), end) == controller) return true;
    head.remove_prefix(end + 1);
  }
  return false;
}

// Visits the folder of the process's cgroup for `controller`, and those above it.
template <typename Visit>
void for_each_cgroup(std::string_view root, std::string_view controller, Visit visit) {
  const OpenFile groups((Text() << root << "/proc/self/cgroup").c_str());
  std::ignore = groups.for_each_line([&](std::string_view line) {
    const bool unified = line.starts_with("0::");
    const std::size_t path = std::min(line.find('/'), line.size());
    if (!unified && !lists({line.data(), path}, controller)) return;
    line.remove_prefix(path);
    // Inside a container the group is mounted at the top, and the longer paths do not exist.
    for (;; line.remove_suffix(line.size() - line.rfind('/'))) {
      visit(Text() << root << "/sys/fs/cgroup/" << (unified ? "" : controller) << line, unified);
      if (line.empty()) break;
    }
  });
}

std::optional<std::uint64_t> number_in(Text folder, std::string_view name) {
  return OpenFile((folder << "/" << name).c_str()).number_after("");
}

bool is_limited(int resource) {
  rlimit limit{};
  return call(SYS_prlimit64, 0, resource, nullptr, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

}  // namespace

std::optional<std::size_t> cgroup_memory_limit(std::string_view root) {
  constexpr std::size_t kUnlimited = std::size_t{1} << 60;
  std::size_t lowest = kUnlimited;
  for_each_cgroup(root, "memory", [&](const Text& folder, bool unified) {
    const auto heed = [&](std::string_view name) {
      lowest = std::min(lowest, number_in(folder, name).value_or(kUnlimited));
    };
    heed(unified ? "memory.max" : "memory.limit_in_bytes");
    if (unified) heed("memory.high");
  });
  return lowest < kUnlimited ? std::optional(lowest) : std::nullopt;
}

bool addresses_are_limited() { return is_limited(RLIMIT_AS) || data_is_limited(); }

bool data_is_limited() { return is_limited(RLIMIT_DATA); }

std::size_t usable_processors(std::string_view root) {
  std::size_t fewest = processor_count();
  for_each_cgroup(root, "cpu", [&](const Text& folder, bool unified) {
    std::uint64_t quota = 0;
    std::uint64_t period = 0;
    if (unified) {
      std::ignore = OpenFile((Text(folder) << "/cpu.max").c_str()).for_each_line([&](auto line) {
        Fields fields(line);
        quota = fields.number();
        period = fields.number();
      });
    } else {
      quota = number_in(folder, "cpu.cfs_quota_us").value_or(0);
      period = number_in(folder, "cpu.cfs_period_us").value_or(0);
    }
    if (quota > 0 && period > 0) fewest = std::min(fewest, divide_up(quota, period));
  });
  return fewest;
}

std::size_t processor_count() {
  std::array<std::uint64_t, 128> allowed{};
  call(SYS_sched_getaffinity, 0, sizeof allowed, allowed.data());
  std::size_t count = 0;
  for (const std::uint64_t word : allowed) count += std::popcount(word);
  return std::max<std::size_t>(count, 1);
}

}  // namespace gleaner::os
