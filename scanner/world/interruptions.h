// What has interrupted this thread, so that a wrapped call can tell our stops from the program's
// own signals. Only the thread and its signal handlers touch it.
#pragma once

#include <cstdint>

#include "lib/base/relaxed.h"
#include "lib/os/clock.h"
#include "lib/os/signals.h"

namespace gleaner::world {

// glibc keeps this signal for setuid, and lets no program block it, wait for it or handle it.
inline constexpr int kStopSignal = 33;
inline constexpr os::SignalSet kStopSignalBit = os::signal_bit(kStopSignal);

// Stops count in the low half, and the program's handlers in the high half.
inline constinit thread_local Relaxed<std::uint64_t> interruptions;
inline constexpr std::uint64_t kOneStop = 1;
inline constexpr std::uint64_t kOneHandler = std::uint64_t{1} << 32;

// When threads last had reason to be in handlers of ours.
inline constinit Relaxed<Nanos> last_stop{-kForever / 2};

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

  // For a call that has failed with EINTR. A signal that the program ignores is not discarded while
  // its thread is in a handler of ours, and wakes another thread with no handler to show for it.
  bool explains_interruption() {
    // A thread may wait long for a CPU inside that handler, hence the long time.
    return anything_happened() ? only_stopped() : os::now() - last_stop.get() < 10 * kSecond;
  }

  [[nodiscard]] bool anything_happened() const { return interruptions.get() != seen_; }

 private:
  std::uint64_t seen_ = interruptions.get();
};

}  // namespace gleaner::world
