// The summary for a person at a terminal.
#include <fmt/core.h>

#include <algorithm>

#include "tools/common/format.h"
#include "tools/trace/output.h"
#include "tools/trace/summary.h"

namespace gleaner::tools::trace {
namespace {

std::string count(double number) { return format_count(static_cast<std::uint64_t>(number)); }

std::string percent(double share) {
  return fmt::format("{:.{}f}%", share * 100, share < 0.01 ? 2 : 1);
}

std::string listed(const Tally& tally) {
  std::string text;
  for (const auto& [name, times] : tally.ranked()) {
    text += fmt::format("{}{} ({})", text.empty() ? "" : ", ", name, format_count(times));
  }
  return text;
}

std::string leak_line(const Run& run, const Summary& summary) {
  if (run.totals.leaked == 0) return "none found";
  std::string text = format_size(run.totals.leaked);
  if (summary.leak_rate) text += fmt::format(", {} an hour", format_size(*summary.leak_rate));
  if (summary.recent_leak_rate)
    text += fmt::format(" ({} of late)", format_size(*summary.recent_leak_rate));
  if (run.totals.parked > 0) text += fmt::format("; {} parked", format_size(run.totals.parked));
  if (run.totals.reclaimed > 0)
    text += fmt::format("; {} reclaimed", format_size(run.totals.reclaimed));
  return text;
}

std::string disk_line(const Run& run, const Summary& summary) {
  if (!run.is_json)
    return run.totals.parked > 0 ? "only GLEANER_TRACE=json tells its use and limit" : "";
  if (run.last.disk_limit == 0) return "";
  const std::string use =
      fmt::format("{} of {}", format_size(run.last.disk_used), format_size(run.last.disk_limit));
  if (!summary.time_until_disk_limit) return use + ", not growing";
  const double left = *summary.time_until_disk_limit;
  return use + (left == 0 ? ", full" : ", full in " + format_duration(left));
}

std::string stop_line(const Run& run, const Summary& summary) {
  if (!summary.stops) return run.totals.stopped == 0 ? "none" : "only in cancelled cycles";
  const auto [median, p90, p99, highest] = *summary.stops;
  return fmt::format("median {}, p90 {}, p99 {}, longest {}; {} over target",
                     format_duration(median), format_duration(p90), format_duration(p99),
                     format_duration(highest), count(run.totals.over_pause_target));
}

std::string cost_line(const Run& run, const Summary& summary) {
  if (!summary.cpu_share) return "";
  std::string text =
      fmt::format("{} of one CPU; program stopped {} of the time", percent(*summary.cpu_share),
                  percent(run.totals.stopped / summary.span));
  if (run.totals.held_back > 0) text += ", held back " + format_duration(run.totals.held_back);
  return text;
}

void write_run(std::FILE* out, const Run& run) {
  const Summary summary = summarise(run);
  const auto line = [out](std::string_view label, const std::string& text) {
    if (!text.empty()) fmt::print(out, "  {:<11}{}\n", label, terminal_safe(text));
  };
  fmt::print(out, "{}{}: cycles {} to {}, over {}\n", terminal_safe(run.title()),
             run.mode.empty() ? "" : ", mode " + terminal_safe(run.mode), run.first_number,
             run.last_number, format_duration(summary.span));
  if (!run.points.empty()) {
    line("Leaked", leak_line(run, summary));
    line("Live", fmt::format("{} at first, {} at last", format_size(run.points.front().live),
                             format_size(run.points.back().live)));
  }
  if (run.last.resident > 0) {
    line("Resident", fmt::format("{} at last, {} at most, after a cycle",
                                 format_size(run.last.resident), format_size(run.peak_resident)));
  }
  if (run.totals.released > 0) {
    line("Quarantine", format_size(run.totals.released) + " released for reuse");
  }
  line("Disk", disk_line(run, summary));
  line("Stops", stop_line(run, summary));
  line("Cost", cost_line(run, summary));
  line("Cycles", fmt::format("{} confirmed, {} survey only, {} cancelled",
                             count(run.totals.cycles - run.totals.surveys),
                             count(run.totals.surveys), count(run.totals.cancelled)));
  const auto seen = static_cast<std::uint64_t>(run.totals.cycles + run.totals.cancelled);
  if (const std::uint64_t all = run.last_number - run.first_number + 1; all > seen) {
    line("Missing", format_count(all - seen) + " between those, so the sums are too low");
  }
  line("Cancelled", listed(run.cancellations));
  line("Triggers", listed(run.triggers));
  line("Barrier", listed(run.barriers));
  for (const std::string& sentence : advise(run, summary))
    fmt::print(out, "  * {}\n", terminal_safe(sentence));
}

}  // namespace

void write_text(std::FILE* out, const Trace& trace, std::size_t most_runs) {
  if (trace.runs.empty() && trace.starts > 0) {
    fmt::print(out,
               "gleaner started {}, and ran no cycle: none runs until a heap has grown by "
               "GLEANER_MIN_GROWTH.\n",
               format_count(trace.starts, "time"));
  } else if (trace.runs.empty()) {
    fmt::print(out, "There is no cycle, only warnings. GLEANER_TRACE=1 or json writes a trace.\n");
  }
  const std::size_t shown = std::min(most_runs, trace.runs.size());
  for (std::size_t index = 0; index < shown; ++index) {
    if (index > 0) fmt::print(out, "\n");
    write_run(out, trace.runs[index]);
  }
  if (shown < trace.runs.size()) {
    fmt::print(out, "\n{} more leaked no more than these; --top 0 shows all.\n",
               format_count(trace.runs.size() - shown));
  }
  constexpr std::size_t kMostWarnings = 20;
  auto warnings = trace.warnings.ranked();
  if (!warnings.empty()) fmt::print(out, "\nWarnings\n");
  for (std::size_t index = 0; index < std::min(warnings.size(), kMostWarnings); ++index) {
    fmt::print(out, "  {:>5} x {}\n", format_count(warnings[index].second),
               terminal_safe(warnings[index].first));
  }
  if (warnings.size() > kMostWarnings) {
    fmt::print(out, "  and {} more, which --format json lists\n",
               format_count(warnings.size() - kMostWarnings));
  }
}

}  // namespace gleaner::tools::trace
