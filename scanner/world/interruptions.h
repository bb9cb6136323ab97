// What has interrupted this thread, so that a wrapped call can tell our stops from the program's
// own signals. Only the thread and its signal handlers touch it.
#pragma once

#include <cstdint>

#include "lib/base/relaxed.h"
#include "lib/os/signals.h"

namespace gleaner::world {

// glibc keeps this signal for setuid, and lets no program block it, wait for it or handle it.
inline constexpr int kStopSignal = 33;

// Stops count in the low half, and the program's handlers in the high half.
inline constinit thread_local Relaxed<std::uint64_t> interruptions;
inline constexpr std::uint64_t kOneStop = 1;
inline constexpr std::uint64_t kOneHandler = std::uint64_t{1} << 32;

class InterruptionWatch {
 public:
  // True if, since the last time that this was true, the thread was stopped and no handler of the
  // program's has run.
  bool only_stopped() {
    const std::uint64_t since = interruptions.get() - seen_;
    if (since == 0 || since >= kOneHandler) return false;
    seen_ += since;
    return true;
  }

  [[nodiscard]] bool anything_happened() const { return interruptions.get() != seen_; }

 private:
  std::uint64_t seen_ = interruptions.get();
};

}  // namespace gleaner::world
