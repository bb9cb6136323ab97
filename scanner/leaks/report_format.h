// The report as JSON. docs/report-format.md describes every field.
#pragma once

#include "lib/config/config.h"
#include "scanner/leaks/history.h"
#include "scanner/leaks/json_writer.h"
#include "scanner/leaks/sites.h"

namespace gleaner::leaks {

struct Totals {
  std::uint64_t cycles, heap, live, lost, parked, reclaimed, resident;
};

struct Report {
  std::uint64_t process;
  std::string_view executable;
  std::uint64_t started_unix_ms;
  Nanos uptime;
  bool is_final;
  Mode mode;
  std::uint64_t sample_interval;  // Zero if nothing is being sampled.
  Nanos sampling_since;
  std::string_view stack_problem;
  Totals totals;
  std::span<const Finding> findings;
  std::span<const Moment> history;
};

void format_report(const Report& report, Sink sink);

}  // namespace gleaner::leaks
