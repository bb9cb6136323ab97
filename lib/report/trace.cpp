// The text format of the trace.
#include "lib/report/trace.h"

#include <algorithm>

#include "lib/report/version.h"

namespace gleaner {
namespace {

struct Decimal {
  std::uint64_t scaled;  // The value times 10^places.
  std::size_t places;
};

Text& operator<<(Text& line, Decimal number) {
  std::uint64_t one = 1;
  for (std::size_t place = 0; place < number.places; ++place) one *= 10;
  line << number.scaled / one;
  if (number.places > 0) (line << '.').digits(number.scaled % one, 10, number.places);
  return line;
}

std::uint64_t count_of(Nanos unit, Nanos time) {
  return static_cast<std::uint64_t>(std::max<Nanos>(time, 0) / unit);
}

Decimal seconds(Nanos time) { return {count_of(kMillisecond, time), 3}; }

// Go's rule, which always rounds down: whole milliseconds from ten up, and below that two
// significant digits, none finer than a microsecond.
Decimal millis(Nanos time) {
  if (time < kMicrosecond) return {0, 0};
  if (time < 100 * kMicrosecond) return {count_of(kMicrosecond, time), 3};
  if (time < kMillisecond) return {count_of(10 * kMicrosecond, time), 2};
  if (time < 10 * kMillisecond) return {count_of(100 * kMicrosecond, time), 1};
  return {count_of(kMillisecond, time), 0};
}

Decimal tenths_of_mib(std::uint64_t bytes) {
  return {(bytes / kMiB * 10) + (bytes % kMiB * 10 / kMiB), 1};
}

void append_go_fields(Text& line, const CycleRecord& cycle) {
  // A stop costs every processor its length.
  const auto processors = static_cast<Nanos>(cycle.processors);
  line << "gc " << cycle.number << " @" << seconds(cycle.started) << "s " << cycle.cpu_percent
       << "%: ";
  line << millis(cycle.arming_stops) << '+' << millis(cycle.concurrent) << '+'
       << millis(cycle.remark_stops) << " ms clock, ";
  line << millis(cycle.arming_stops * processors) << '+' << millis(cycle.held_back) << '/'
       << millis(cycle.background_cpu) << "/0+" << millis(cycle.remark_stops * processors)
       << " ms cpu, ";
  line << cycle.heap_at_start / kMiB << "->" << cycle.heap_at_end / kMiB << "->"
       << cycle.live / kMiB << " MB, ";
  line << cycle.goal / kMiB << " MB goal, " << cycle.stacks / kMiB << " MB stacks, "
       << cycle.globals / kMiB << " MB globals, " << cycle.processors << " P";
  if (cycle.forced) line << " (forced)";
}

void append_own_fields(Text& line, const CycleRecord& cycle) {
  line << ", " << tenths_of_mib(cycle.leaked) << " MB leaked";
  line << ", " << tenths_of_mib(cycle.parked) << " MB parked";
  line << ", " << cycle.dirty_pages << " dirty pages";
  line << ", barrier " << cycle.barrier;
  line << ", " << millis(cycle.longest_stop) << " ms longest stop";
  line << ", " << millis(cycle.sweep) << " ms sweep";
  if (cycle.returned_blocks != 0) line << ", " << cycle.returned_blocks << " blocks returned";
  if (cycle.survey_only) line << ", survey only";
  if (cycle.over_pause_target) line << ", over pause target";
}

}  // namespace

Text format_trace_line(const CycleRecord& cycle) {
  Text line;
  append_go_fields(line, cycle);
  append_own_fields(line, cycle);
  return line;
}

Text format_start_line(Origin origin, const Start& start) {
  return Text() << kStartLinePrefix << origin.process << ", version " << kVersion << ", mode "
                << name_of(start.config.mode) << ", barrier " << start.barrier << ", program "
                << Untrusted{start.program};
}

}  // namespace gleaner
