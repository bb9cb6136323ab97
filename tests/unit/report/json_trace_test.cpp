#include <doctest/doctest.h>

#include <string>
#include <type_traits>

#include "lib/report/trace.h"

namespace gleaner {
namespace {

constexpr Origin kOrigin{.process = 412, .unix_time = 1'798'896'186'386'588'999};

std::string warning(std::string_view message) {
  return format_warning_event(kOrigin, message).c_str();
}

TEST_CASE("an event begins with the version, its kind, the process and the time") {
  CHECK(warning("hello") == R"({"gleaner_trace":1,"event":"warning","pid":412,)"
                            R"("time_us":1798896186386588,"message":"hello"})");
}

TEST_CASE("any bytes in an event's text leave it one line of ASCII JSON") {
  CHECK(warning("\"\\\n\xff").ends_with(R"("message":"\"\\\\x0a\\xff"})"));
}

TEST_CASE("a text that is too long is cut between escapes, with room for the newline") {
  for (std::size_t plain = 0; plain < 8; ++plain) {
    const std::string line = warning(std::string(plain, 'a') + std::string(2000, '\xff'));
    CHECK(line.ends_with(R"(\\xff"})"));
    CHECK(line.size() < Text::kCapacity);
  }
}

TEST_CASE("a cycle has its flags and its cancellation only when they apply") {
  CycleRecord cycle;
  CHECK(format_cycle_event(kOrigin, cycle).view().ends_with(R"("returned_blocks":0})"));
  cycle.over_pause_target = true;
  cycle.cancelled = "why";
  CHECK(format_cycle_event(kOrigin, cycle)
            .view()
            .ends_with(R"("over_pause_target":true,"cancelled":"why"})"));
}

TEST_CASE("a cycle with every figure in the hundreds of trillions still fits its line") {
  CycleRecord cycle;
  for_each_cycle_field(cycle, []<typename Value>(std::string_view, Value& value) {
    if constexpr (std::is_integral_v<Value>) value = static_cast<Value>(999'999'999'999'999);
  });
  cycle.trigger = "memory_limit";
  cycle.barrier = "mprotect";
  cycle.cancelled = "the program protected a block as it was being read";
  CHECK(format_cycle_event(kOrigin, cycle).view().ends_with("being read\"}"));
}

}  // namespace
}  // namespace gleaner
