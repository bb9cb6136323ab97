// What the collector's thread does all day: waits, runs a cycle when one is due, and runs errands.
#pragma once

#include "lib/config/config.h"
#include "scanner/mailbox.h"
#include "scanner/pacer.h"

namespace gleaner::scanner {

// How often the idle collector gives free memory back and looks at the clock.
inline constexpr Nanos kTick = kSecond;

// For the collector. Returns when it is told to retire, or when the program has gone.
void follow_schedule(const Config& config);

// For a process with no collector. It needs one once it has `grown`, or filled its quarantine.
Pace pace_without_collector(const Config& config);

// For a thread that has added `bytes` to the heap: waits a while, if it is outrunning the
// collector.
void hold_back(std::size_t bytes);

}  // namespace gleaner::scanner
