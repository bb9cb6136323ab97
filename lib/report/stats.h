// The table that describes struct gleaner_stats. Every output of statistics is a loop over it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "include/gleaner.h"

namespace gleaner {

struct Statistic {
  enum class Unit : std::uint8_t { kCount, kBytes, kNanoseconds, kUnixNanoseconds };
  enum class Kind : std::uint8_t { kLevel, kTotal };  // A total never falls.

  std::string_view name;  // The field's.
  std::uint64_t gleaner_stats::*field;
  Unit unit;
  Kind kind;
  std::string_view meaning;
};

#define GLEANER_STATISTIC(field, unit, kind, meaning) \
  Statistic { #field, &gleaner_stats::field, Statistic::Unit::unit, Statistic::Kind::kind, meaning }

// In the order in which a person reads them.
// clang-format off
inline constexpr std::array kStatistics{
    GLEANER_STATISTIC(resident_bytes, kBytes, kLevel, "Resident memory of the process"),
    GLEANER_STATISTIC(heap_bytes, kBytes, kLevel, "Heap allocated and not parked"),
    GLEANER_STATISTIC(live_bytes, kBytes, kLevel, "Heap reachable in the last cycle"),
    GLEANER_STATISTIC(goal_bytes, kBytes, kLevel, "Heap that starts the next cycle"),
    GLEANER_STATISTIC(heap_active_bytes, kBytes, kLevel, "Spans in use, with their free slots"),
    GLEANER_STATISTIC(heap_free_bytes, kBytes, kLevel, "Free memory not yet given back"),
    GLEANER_STATISTIC(heap_mapped_bytes, kBytes, kLevel, "Addresses of the heap"),
    GLEANER_STATISTIC(leaked_bytes, kBytes, kTotal, "Found unreachable"),
    GLEANER_STATISTIC(parked_bytes, kBytes, kTotal, "Leaks moved out of memory"),
    GLEANER_STATISTIC(reclaimed_bytes, kBytes, kTotal, "Leaks freed for reuse"),
    GLEANER_STATISTIC(disk_bytes, kBytes, kLevel, "Disk used by parked leaks"),
    GLEANER_STATISTIC(disk_limit_bytes, kBytes, kLevel, "Disk that parking may use"),
    GLEANER_STATISTIC(returned_blocks, kCount, kTotal, "Blocks taken for leaks and then used"),
    GLEANER_STATISTIC(invalid_frees, kCount, kTotal, "Double frees, and frees of no block"),
    GLEANER_STATISTIC(cycles, kCount, kTotal, "Cycles that ran to their end"),
    GLEANER_STATISTIC(confirmed_cycles, kCount, kTotal, "Cycles that went past the survey"),
    GLEANER_STATISTIC(forced_cycles, kCount, kTotal, "Cycles that were asked for"),
    GLEANER_STATISTIC(cancelled_cycles, kCount, kTotal, "Cycles given up"),
    GLEANER_STATISTIC(last_cycle_unix_ns, kUnixNanoseconds, kLevel, "End of the last cycle"),
    GLEANER_STATISTIC(last_cycle_ns, kNanoseconds, kLevel, "Length of the last cycle"),
    GLEANER_STATISTIC(stops, kCount, kTotal, "Stops of the program"),
    GLEANER_STATISTIC(total_stop_ns, kNanoseconds, kTotal, "Time stopped"),
    GLEANER_STATISTIC(longest_stop_ns, kNanoseconds, kLevel, "Longest stop"),
    GLEANER_STATISTIC(recent_longest_stop_ns, kNanoseconds, kLevel, "Longest stop of recent cycles"),
    GLEANER_STATISTIC(recent_median_stop_ns, kNanoseconds, kLevel, "Median of recent cycles' longest stops"),
    GLEANER_STATISTIC(held_back_ns, kNanoseconds, kTotal, "Time that allocating threads waited"),
    GLEANER_STATISTIC(collector_cpu_ns, kNanoseconds, kTotal, "CPU time of the collector"),
    GLEANER_STATISTIC(uptime_ns, kNanoseconds, kLevel, "Time since the program started"),
};
// clang-format on
#undef GLEANER_STATISTIC

static_assert(kStatistics.size() * sizeof(std::uint64_t) == sizeof(gleaner_stats),
              "Each field needs a row.");

}  // namespace gleaner
