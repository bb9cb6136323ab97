// When the next cycle starts, and how long a thread that outruns the collector waits.
// Numbers in, numbers out.
#pragma once

#include <cstddef>
#include <optional>

#include "lib/config/config.h"

namespace gleaner::scanner {

// What the last cycle for leaks left behind. All zeros before the first.
struct Baseline {
  std::size_t usage = 0;  // Not counting what was allocated while it ran.
  std::size_t live = 0;
  std::size_t roots = 0;
  std::size_t runway = 0;  // What was allocated while it ran.
  bool parks = false;      // Leaks that stayed in memory may yet leave.
  bool leaking = false;    // It found a good part of the growth to be garbage, and could remove it.

  std::size_t freed_meanwhile = 0;  // While the last cycle for the quarantine ran.
  bool expects_garbage = false;     // By the settings, and cycles are working.
};

// The first three are levels of heap usage, with room for a full quarantine.
struct Pace {
  std::size_t grown = 0;       // From here the period applies.
  std::size_t trigger = 0;     // From here a cycle starts at once.
  std::size_t hold_back = 0;   // From here allocating threads wait for a cycle in progress.
  std::size_t headroom = 0;    // The growth allowed from one cycle's end to the next one's.
  std::size_t quarantine = 0;  // A cycle starts when this much has been freed into it.
};

Pace plan_pace(const Config& config, const Baseline& baseline,
               std::optional<std::size_t> memory_limit);

// For a thread that has just added `bytes` to the heap.
Nanos time_to_hold_back(const Pace& pace, std::size_t usage, std::size_t bytes);

// Whether a survey that found `lost` bytes of garbage is worth a barrier and a stop.
bool is_worth_confirming(const Config& config, std::size_t lost, std::size_t live);

}  // namespace gleaner::scanner
