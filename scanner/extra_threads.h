// The threads that the collector starts for itself, and can do without.
//
// None is born once the program has begun to exit: gdb aborts or hangs if a thread is killed before
// it has first seen it.
#pragma once

#include "lib/os/thread.h"

namespace gleaner::scanner {

class ExtraThreads {
 public:
  // For the collector. Returns 0 or a negated error.
  long start(os::BareThread& thread, void (*run)()) {
    std::uint32_t expected = 0;
    if (!state_.compare_exchange_strong(expected, kStarting)) return -ECANCELED;
    const long error = thread.start(run);
    if ((state_.fetch_and(~kStarting) & kExiting) != 0) os::wake(state_);
    return error;
  }

  // For the thread that exits.
  void start_no_more() {
    if ((state_.fetch_or(kExiting) & kStarting) != 0) {
      os::wait_while(state_, kStarting | kExiting, kSecond);
    }
  }

  void after_fork() { state_ = 0; }

 private:
  static constexpr std::uint32_t kStarting = 1;
  static constexpr std::uint32_t kExiting = 2;

  os::Futex state_{0};
};

inline constinit ExtraThreads extra_threads;

}  // namespace gleaner::scanner
