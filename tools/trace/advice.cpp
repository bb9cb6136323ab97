// Which option to change. Each rule gives one sentence, or none.
#include <fmt/core.h>

#include "lib/report/rate.h"
#include "tools/common/format.h"
#include "tools/trace/summary.h"

namespace gleaner::tools::trace {
namespace {

constexpr double kWeek = 7 * 24 * kHour;

std::string on_cancellations(const Run& run, const Summary&) {
  if (run.totals.cancelled < 2 || run.totals.cancelled * 3 < run.totals.cycles) return "";
  return fmt::format("Many cycles are cancelled and remove nothing, mostly because {}.",
                     run.cancellations.ranked().front().first);
}

std::string on_disk(const Run&, const Summary& summary) {
  const double left = summary.time_until_disk_limit.value_or(kWeek);
  if (left >= kWeek) return "";
  return fmt::format(
      "Leaks {}: raise GLEANER_SPILL_LIMIT, or point GLEANER_SPILL_DIR at a larger disk.",
      left == 0 ? "stay in memory now that the disk limit is reached"
                : "will stay in memory in " + format_duration(left));
}

std::string on_leaks_that_stay(const Run& run, const Summary& summary) {
  const Totals& totals = run.totals;
  if (totals.leaked < 16 * kMiB || summary.time_until_disk_limit == 0) return "";
  if (run.mode == "report")
    return "Leaks are only counted: GLEANER_MODE=park takes them out of memory.";
  // A text trace does not tell what was reclaimed, and a JSON one has a disk limit only in park.
  const bool parks = run.mode == "park" || totals.parked > 0 || run.last.disk_limit > 0;
  if (!parks || (totals.parked + totals.reclaimed) * 2 > totals.leaked) return "";
  if (totals.parked == 0)
    return "No leak was parked: `gleaner doctor` tells whether GLEANER_SPILL_DIR will do.";
  return fmt::format(
      "Most leaks were not parked: the disk refused them, or they share pages with blocks in "
      "use.{}",
      run.last.returned_blocks == 0
          ? " GLEANER_MODE=reclaim frees those too, if the program hides no pointers."
          : "");
}

std::string on_hidden_pointers(const Run& run, const Summary&) {
  if (run.last.returned_blocks == 0) return "";
  return fmt::format(
      "The program hides pointers ({} taken for leaks came back): do not use GLEANER_MODE=reclaim.",
      format_count(run.last.returned_blocks, "block"));
}

std::string on_reachable_growth(const Run&, const Summary& summary) {
  if (!summary.live_growth_rate) return "";
  return fmt::format(
      "Reachable memory grows by {} an hour, and gleaner cannot remove that; GLEANER_REPORT names "
      "the call stacks.",
      format_size(*summary.live_growth_rate));
}

std::string on_holding_back(const Run& run, const Summary& summary) {
  if (run.totals.held_back <= summary.span / 20) return "";
  return "The program waits for its leaks to be removed: raise GLEANER_PERCENT, or point "
         "GLEANER_SPILL_DIR at a faster disk.";
}

std::string on_stops(const Run& run, const Summary&) {
  const double confirmed = run.totals.cycles - run.totals.surveys;
  if (run.totals.over_pause_target < 2 || run.totals.over_pause_target * 4 < confirmed) return "";
  const std::string start = "Stops often overrun GLEANER_PAUSE";
  if (run.barriers["none"] * 2.0 > confirmed) {
    return start +
           ", as the barrier `none` scans the heap in them: unset GLEANER_BARRIER, and see "
           "`gleaner doctor`.";
  }
  if (run.barriers["mprotect"] * 2.0 > confirmed && run.last.globals > 16 * kMiB) {
    return fmt::format(
        "{}, as they scan {} of roots: GLEANER_BARRIER=uffd would not, and `gleaner doctor` tells "
        "whether it works here.",
        start, format_size(run.last.globals));
  }
  return start + ", as with many threads or busy CPUs: a higher GLEANER_PERCENT makes them rarer.";
}

std::string on_cpu(const Run& run, const Summary& summary) {
  if (run.triggers["stress"] > 0) return "GLEANER_STRESS is set, and is only for tests.";
  if (summary.cpu_share.value_or(0) < 0.1 || run.totals.cycles < 3) return "";
  const auto mostly = [&](std::string_view trigger) {
    return run.triggers[trigger] * 2.0 > run.totals.cycles;
  };
  const std::string_view remedy =
      mostly("forced")            ? "ask for fewer cycles"
      : mostly("memory_limit")    ? "raise GLEANER_MEMORY_LIMIT, or the cgroup's limit"
      : mostly("period")          ? "lengthen GLEANER_PERIOD"
      : run.last.live < 16 * kMiB ? "raise GLEANER_MIN_GROWTH, which costs that much memory"
                                  : "raise GLEANER_PERCENT, which costs memory";
  return fmt::format("The collector is busy: {}.", remedy);
}

std::string on_finding_the_leak(const Run& run, const Summary&) {
  if (run.totals.leaked < kMiB) return "";
  return "`gleaner report PID`, or a run with GLEANER_REPORT=FILE, tells which call stacks leak.";
}

}  // namespace

std::vector<std::string> advise(const Run& run, const Summary& summary) {
  std::vector<std::string> advice;
  for (const auto rule :
       {on_cancellations, on_disk, on_leaks_that_stay, on_hidden_pointers, on_reachable_growth,
        on_holding_back, on_stops, on_cpu, on_finding_the_leak}) {
    if (std::string sentence = rule(run, summary); !sentence.empty())
      advice.push_back(std::move(sentence));
  }
  return advice;
}

}  // namespace gleaner::tools::trace
