// What matters in a run: its rates, its stops, and what to change.
#pragma once

#include <optional>

#include "tools/trace/run.h"

namespace gleaner::tools::trace {

struct Percentiles {
  double median, p90, p99, highest;
};

// Rates are bytes an hour, and times nanoseconds. A figure that the trace cannot give is empty.
struct Summary {
  double span = 0;
  std::optional<double> leak_rate;
  std::optional<double> recent_leak_rate;  // Over the last quarter of the span.
  std::optional<double> live_growth_rate;  // Over its later half, and only if steady and large.
  std::optional<double> time_until_disk_limit;
  std::optional<Percentiles> stops;  // Of each cycle's longest.
  std::optional<double> cpu_share;   // Of one CPU.
};

Summary summarise(const Run& run);

// Sentences, the most urgent first.
std::vector<std::string> advise(const Run& run, const Summary& summary);

}  // namespace gleaner::tools::trace
