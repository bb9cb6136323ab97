#include <doctest/doctest.h>

#include <string>

#include "lib/report/trace.h"

namespace gleaner {
namespace {

constexpr CycleRecord kTypical{
    .number = 7,
    .started = 2'104'900'000,
    .cpu_percent = 1,
    .arming_stops = 20 * kMicrosecond,
    .concurrent = 38 * kMillisecond,
    .remark_stops = 110 * kMicrosecond,
    .held_back = 300 * kMicrosecond,
    .background_cpu = 36 * kMillisecond,
    .heap_at_start = 130 * kMiB,
    .heap_at_end = (135 * kMiB) - 1,
    .live = 66 * kMiB,
    .goal = 132 * kMiB,
    .stacks = kMiB,
    .globals = 2 * kMiB,
    .processors = 2,
    .leaked = 64 * kMiB,
    .parked = 121 * kMiB / 2,
    .dirty_pages = 12,
    .barrier = "mprotect",
    .longest_stop = 110 * kMicrosecond,
    .sweep = 35 * kMillisecond,
};

std::string line_of(const CycleRecord& cycle) { return format_trace_line(cycle).c_str(); }

std::string printed_time(Nanos time) {
  CycleRecord cycle = kTypical;
  cycle.sweep = time;
  const std::string line = line_of(cycle);
  const std::size_t start = line.rfind(", ") + 2;
  return line.substr(start, line.rfind(" ms sweep") - start);
}

TEST_CASE("a trace line is Go's, followed by gleaner's own fields") {
  CHECK(line_of(kTypical) ==
        "gc 7 @2.104s 1%: 0.020+38+0.11 ms clock, 0.040+0.30/36/0+0.22 ms cpu, 130->134->66 MB, "
        "132 MB goal, 1 MB stacks, 2 MB globals, 2 P, 64.0 MB leaked, 60.5 MB parked, "
        "12 dirty pages, barrier mprotect, 0.11 ms longest stop, 35 ms sweep");
}

TEST_CASE("a forced cycle is marked where Go marks it") {
  CycleRecord cycle = kTypical;
  cycle.forced = true;
  CHECK(line_of(cycle).find(" 2 P (forced), 64.0 MB leaked") != std::string::npos);
}

TEST_CASE("remarks on a cycle come last, in a fixed order") {
  CycleRecord cycle = kTypical;
  cycle.returned_blocks = 3;
  cycle.survey_only = true;
  cycle.over_pause_target = true;
  CHECK(line_of(cycle) ==
        line_of(kTypical) + ", 3 blocks returned, survey only, over pause target");
}

TEST_CASE("times in the trace are rounded down as Go rounds them") {
  CHECK(printed_time(-5) == "0");
  CHECK(printed_time(999) == "0");
  CHECK(printed_time(1'000) == "0.001");
  CHECK(printed_time(99'999) == "0.099");
  CHECK(printed_time(100'000) == "0.10");
  CHECK(printed_time(999'999) == "0.99");
  CHECK(printed_time(1'000'000) == "1.0");
  CHECK(printed_time(9'999'999) == "9.9");
  CHECK(printed_time(10'000'000) == "10");
  CHECK(printed_time(1'234'999'999) == "1234");
}

TEST_CASE("the start time keeps three decimals, and leaked bytes one") {
  CycleRecord cycle = kTypical;
  cycle.started = 5 * kMillisecond;
  cycle.leaked = kMiB - 1;
  cycle.parked = UINT64_MAX;
  CHECK(line_of(cycle).starts_with("gc 7 @0.005s "));
  CHECK(line_of(cycle).find(" 0.9 MB leaked, 17592186044415.9 MB parked") != std::string::npos);
}

}  // namespace
}  // namespace gleaner
