// What one cycle did, as the trace tells it.
#pragma once

#include <cstdint>
#include <string_view>

#include "lib/base/units.h"

namespace gleaner {

struct CycleRecord {
  std::uint64_t number = 0;       // From 1.
  Nanos started = 0;              // Since the program started.
  std::uint64_t cpu_percent = 0;  // The collector's share of all CPUs since the program started.
  Nanos arming_stops = 0;         // Go's first phase: the stops that switch the barrier on.
  Nanos concurrent = 0;           // Marking beside the program.
  Nanos remark_stops = 0;         // Go's third phase.
  Nanos held_back = 0;            // Time that allocating threads waited: Go's assist time.
  Nanos background_cpu = 0;
  std::uint64_t heap_at_start = 0;
  std::uint64_t heap_at_end = 0;  // When marking ended.
  std::uint64_t live = 0;
  std::uint64_t goal = 0;
  std::uint64_t stacks = 0;
  std::uint64_t globals = 0;  // Every other root.
  std::uint64_t processors = 0;
  bool forced = false;

  std::uint64_t leaked = 0;       // Newly found in this cycle.
  std::uint64_t parked = 0;       // Taken out of memory in this cycle.
  std::uint64_t dirty_pages = 0;  // Rescanned in the last remark.
  std::string_view barrier;
  Nanos longest_stop = 0;             // Parking's stops included.
  Nanos sweep = 0;                    // Reclaiming or parking, by the clock.
  std::uint64_t returned_blocks = 0;  // In total; see gleaner_stats.
  bool survey_only = false;
  bool over_pause_target = false;

  // The text format has none of these.
  std::string_view trigger{};
  std::string_view cancelled{};  // Why, if it was.
  Nanos duration = 0;
  std::uint64_t stops = 0;
  Nanos stop_time = 0;
  std::uint64_t reclaimed = 0;
  std::uint64_t released = 0;  // From the quarantine.
  std::uint64_t resident = 0;  // Of the whole process, afterwards.
  std::uint64_t disk_used = 0;
  std::uint64_t disk_limit = 0;
};

}  // namespace gleaner
