// What passes between the program's threads and the collector's.
#pragma once

#include <array>
#include <atomic>

#include "lib/base/relaxed.h"
#include "lib/os/futex.h"

namespace gleaner::scanner {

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

}  // namespace gleaner::scanner
