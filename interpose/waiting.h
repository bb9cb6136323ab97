// Hides our stops from calls that wait. A signal cuts such a call short, whatever its flags, so the
// wrapper makes it again for the time that is left.
#pragma once

#include <cerrno>
#include <csignal>

#include "lib/os/clock.h"
#include "scanner/world/interruptions.h"

namespace gleaner::interpose {

// `attempt(again)` makes the call, and fails in libc's way.
template <typename Attempt>
auto retry(Attempt attempt) {
  world::InterruptionWatch watch;
  const int saved_errno = errno;
  for (bool again = false;; again = true) {
    const auto result = attempt(again);
    if (result != -1 || errno != EINTR || !watch.explains_interruption()) {
      return result;
    }
    errno = saved_errno;
  }
}

// `call(milliseconds)`, where a negative number is for ever.
template <typename Call>
auto retry_for_milliseconds(int timeout, Call call) {
  const Nanos start = timeout > 0 ? os::now() : 0;
  return retry([&](bool again) {
    if (!again || timeout <= 0) return call(timeout);
    return call(static_cast<int>(std::max<Nanos>(timeout - (os::now() - start) / kMillisecond, 0)));
  });
}

// `call(timeout)`, where null is for ever. The timeout is read only once the kernel has accepted
// it.
template <typename Call>
auto retry_for(const timespec* timeout, Call call, clockid_t clock = CLOCK_MONOTONIC) {
  const Nanos start = timeout != nullptr ? os::now(clock) : 0;
  return retry([&](bool again) {
    if (!again || timeout == nullptr) return call(timeout);
    const timespec left =
        os::to_timespec(std::max<Nanos>(os::to_nanos(*timeout) - (os::now(clock) - start), 0));
    return call(&left);
  });
}

// `call(timeout)`, which the kernel counts down in place, in seconds and in parts of `unit`. It
// does not count the time that the thread is stopped.
template <typename Time, typename Call>
auto retry_counting_down(Time* timeout, Nanos unit, Call call) {
  const auto read = [&] {
    const auto [seconds, parts] = *timeout;
    return os::to_nanos({seconds, parts * unit});
  };
  const Nanos start = timeout != nullptr ? os::now() : 0;
  const Nanos length = timeout != nullptr ? read() : 0;
  Time copy{};
  return retry([&](bool again) {
    if (again && timeout != nullptr) {
      const Nanos counted = read();
      // The kernel puts up with a timeout in read-only memory, and leaves it as it is.
      if (counted == length) timeout = &copy;
      const Nanos left = std::clamp<Nanos>(length - (os::now() - start) + unit - 1, 0, counted);
      *timeout = {left / kSecond, left % kSecond / unit};
    }
    return call(timeout);
  });
}

// `call(time, remainder)`. The caller's two arguments are often one variable.
template <typename Call>
auto sleep_through_stops(clockid_t clock, int flags, const timespec* time, timespec* remainder,
                         Call call) {
  if ((flags & TIMER_ABSTIME) != 0) return retry([&](bool) { return call(time, remainder); });
  timespec left{};
  const auto result = retry_for(
      time, [&](const timespec* part) { return call(part, &left); },
      clock == CLOCK_REALTIME ? CLOCK_MONOTONIC : clock);
  if (result == -1 && errno == EINTR && remainder != nullptr) *remainder = left;
  return result;
}

// libc's functions leave the stop signal out of a set, but a program may fill one with memset.
class Stoppable {
 public:
  explicit Stoppable(const sigset_t* set) : set_(set) {
    if (set == nullptr) return;
    const auto first_word = *reinterpret_cast<const os::SignalSet*>(set);
    if ((first_word & world::kStopSignalBit) == 0) return;
    *reinterpret_cast<os::SignalSet*>(&copy_) = first_word & ~world::kStopSignalBit;
    set_ = &copy_;
  }
  Stoppable(const Stoppable&) = delete;
  operator const sigset_t*() const { return set_; }

 private:
  const sigset_t* set_;
  sigset_t copy_{};
};

}  // namespace gleaner::interpose
