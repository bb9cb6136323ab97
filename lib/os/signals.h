// Signals as the kernel sees them, without libc's layouts or its reserved numbers.
#pragma once

#include <csignal>
#include <cstdint>

#include "lib/base/bits.h"
#include "lib/os/system_call.h"

namespace gleaner::os {

using SignalSet = std::uint64_t;
inline constexpr SignalSet kAllSignals = ~SignalSet{0};
inline constexpr int kLastSignal = 64;

constexpr SignalSet signal_bit(int signal) { return bit(signal - 1); }

// Returns the mask as it was.
inline SignalSet change_mask(int how, SignalSet signals) {
  SignalSet before = 0;
  call(SYS_rt_sigprocmask, how, &signals, &before, sizeof signals);
  return before;
}

// No handler runs on this thread, and it cannot be stopped, for a scope.
class [[nodiscard]] SignalsBlocked {
 public:
  SignalsBlocked() : before_(change_mask(SIG_SETMASK, kAllSignals)) {}
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { change_mask(SIG_SETMASK, before_); }

  [[nodiscard]] SignalSet before() const { return before_; }

 private:
  SignalSet before_;
};

using SignalHandler = void (*)(int, siginfo_t*, void*);

struct SignalAction {
  static constexpr unsigned long kHasRestorer = 0x04000000;

  Address handler = 0;  // 0 is SIG_DFL and 1 is SIG_IGN.
  unsigned long flags = 0;
  void (*restorer)() = nullptr;
  SignalSet mask = 0;

  bool operator==(const SignalAction&) const = default;
  [[nodiscard]] bool has_handler() const { return handler > 1; }
};

inline long swap_action(int signal, const SignalAction* next, SignalAction* before) {
  return call(SYS_rt_sigaction, signal, next, before, sizeof(SignalSet));
}

}  // namespace gleaner::os
