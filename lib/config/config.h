// The settings of a run. Written once at start-up, read by anyone afterwards.
#pragma once

#include <cstdint>
#include <optional>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace gleaner {

enum class Mode : std::uint8_t { kPark, kReclaim, kReport, kOff };
enum class BarrierKind : std::uint8_t { kAuto, kMprotect, kUffd, kNone };

enum class TraceFormat : std::uint8_t { kOff, kText, kJson };

// The defaults are in the option table.
struct Config {
  Mode mode{};
  BarrierKind barrier{};
  std::optional<std::uint64_t> percent;       // Empty: growth triggers nothing.
  std::uint64_t min_growth{};                 // Bytes.
  std::optional<std::uint64_t> memory_limit;  // Bytes. Empty: the cgroup's limit.
  Nanos period{};                             // kForever: time triggers nothing.
  Nanos pause{};
  Text spill_dir;
  std::optional<std::uint64_t> spill_limit;  // Bytes. Empty: half the free space.
  TraceFormat trace{};
  Text log;     // Empty: standard error. `%p` is still in it.
  Text report;  // Empty: none. `%p` is still in it.
  // Mean bytes allocated between sampled stacks. 1 samples every block, and empty none.
  std::optional<std::uint64_t> sample;
  bool quarantine{};
  bool abort_on_bad_free{};
  bool live{};
  bool trust_filter{};
  bool stress{};
  bool verify{};
  bool poison{};
};

// Reads a null-terminated array of NAME=value, or none if it is null. Each bad value or unknown
// GLEANER_ name is passed to `complain` as one line, and leaves the default in place.
void load_config(Config& config, const char* const* environment, void (*complain)(const Text&));

}  // namespace gleaner
