// The lines of the trace, in both formats and without their newlines. docs/trace.md describes
// each field.
#pragma once

#include <array>

#include "lib/base/text.h"
#include "lib/config/config.h"
#include "lib/report/cycle_record.h"

namespace gleaner {

// Who writes a line, and when.
struct Origin {
  std::uint64_t process;
  Nanos unix_time;
};

struct Start {
  const Config& config;
  std::string_view barrier;
  std::string_view program;
};

inline constexpr std::string_view kStartLinePrefix = "gleaner: active in process ";

// It begins exactly as a line of Go's gctrace does.
Text format_trace_line(const CycleRecord& cycle);
Text format_start_line(Origin origin, const Start& start);

// Raised only when a field changes its meaning. Readers pass over fields and events they lack.
inline constexpr std::uint64_t kTraceVersion = 1;
inline constexpr std::string_view kTraceVersionKey = "gleaner_trace";

Text format_cycle_event(Origin origin, const CycleRecord& cycle);
Text format_start_event(Origin origin, const Start& start);
Text format_warning_event(Origin origin, std::string_view message);

// The fields of a cycle's event, in order, for those who write it and those who read it.
template <typename Record, typename Visit>
constexpr void for_each_cycle_field(Record& cycle, Visit visit) {
  visit("number", cycle.number);
  visit("trigger", cycle.trigger);
  visit("barrier", cycle.barrier);
  visit("start_ns", cycle.started);
  visit("duration_ns", cycle.duration);
  visit("arm_ns", cycle.arming_stops);
  visit("mark_ns", cycle.concurrent);
  visit("remark_ns", cycle.remark_stops);
  visit("sweep_ns", cycle.sweep);
  visit("stops", cycle.stops);
  visit("stopped_ns", cycle.stop_time);
  visit("longest_stop_ns", cycle.longest_stop);
  visit("held_ns", cycle.held_back);
  visit("cpu_ns", cycle.background_cpu);
  visit("cpus", cycle.processors);
  visit("heap_start", cycle.heap_at_start);
  visit("heap_end", cycle.heap_at_end);
  visit("live", cycle.live);
  visit("goal", cycle.goal);
  visit("stacks", cycle.stacks);
  visit("globals", cycle.globals);
  visit("leaked", cycle.leaked);
  visit("parked", cycle.parked);
  visit("reclaimed", cycle.reclaimed);
  visit("released", cycle.released);
  visit("resident", cycle.resident);
  visit("disk", cycle.disk_used);
  visit("disk_limit", cycle.disk_limit);
  visit("dirty_pages", cycle.dirty_pages);
  visit("returned_blocks", cycle.returned_blocks);
  visit("survey_only", cycle.survey_only);
  visit("over_pause_target", cycle.over_pause_target);
  visit("cancelled", cycle.cancelled);
}

constexpr std::string_view name_of(Mode mode) {
  constexpr std::array<std::string_view, 4> kNames{"park", "reclaim", "report", "off"};
  const auto index = static_cast<std::size_t>(mode);
  return index < kNames.size() ? kNames[index] : "unknown";
}

constexpr std::string_view name_of(BarrierKind barrier) {
  constexpr std::array<std::string_view, 4> kNames{"auto", "mprotect", "uffd", "none"};
  return kNames[static_cast<std::size_t>(barrier)];
}

}  // namespace gleaner
