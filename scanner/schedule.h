// What the collector's thread does all day: waits, runs a cycle when one is due, and runs errands.
#pragma once

#include <array>
#include <atomic>

#include "lib/base/relaxed.h"
#include "lib/config/config.h"
#include "lib/os/futex.h"
#include "scanner/pacer.h"

namespace gleaner::scanner {

// How often the idle collector gives free memory back and looks at the clock.
inline constexpr Nanos kTick = kSecond;

// A system call for our threads to make.
struct Errand {
  long number;
  std::array<long, 5> arguments;
  long result;
  void (*first)() = nullptr;  // For the collector alone, between cycles.
};

struct Mailbox {
  // From the program's threads, which then ring the doorbell.
  os::Futex doorbell{0};
  std::atomic<std::uint64_t> cycles_asked{0};
  std::atomic<Errand*> errand{nullptr};  // Null again once it is done.
  std::atomic<bool> give_up{false};      // The cycle in progress.
  std::atomic<bool> retiring{false};
  std::atomic<int> rests{0};  // No cycle starts unless this is zero.

  // From the collector, which then advances `progress`.
  os::Futex progress{0};
  std::atomic<std::uint64_t> cycles_served{0};
  Relaxed<bool> in_cycle;
  Relaxed<bool> last_cycle_gave_up;
  Relaxed<std::size_t> hold_back_level{SIZE_MAX};
  Relaxed<std::size_t> headroom;
};
inline constinit Mailbox mailbox;

// For the collector. Returns when it is told to retire, or when the program has gone.
void follow_schedule(const Config& config);

// For a process with no collector. It needs one once it has `grown`, or filled its quarantine.
Pace pace_without_collector(const Config& config);

// For a thread that has added `bytes` to the heap: waits a while, if it is outrunning the
// collector.
void hold_back(std::size_t bytes);

}  // namespace gleaner::scanner
