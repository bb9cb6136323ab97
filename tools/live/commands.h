// `gleaner stats`, `collect` and `top`.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/units.h"

namespace gleaner::tools {

enum class StatsFormat { kText, kJson, kPrometheus };

void show_stats(const std::vector<int>& process_ids, StatsFormat format);

void collect(const std::vector<int>& process_ids);

struct TopRequest {
  std::vector<int> process_ids;
  Nanos interval = kSecond;
  std::uint64_t count = UINT64_MAX;
};

// Ends when the count is reached, or every process has ended.
void show_top(const TopRequest& request);

}  // namespace gleaner::tools
