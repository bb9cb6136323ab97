// Time, in nanoseconds.
#pragma once

#include <ctime>

#include "lib/base/units.h"
#include "lib/os/system_call.h"

namespace gleaner::os {

constexpr Nanos to_nanos(timespec time) {
  return time.tv_sec >= kForever / kSecond / 2 ? kForever / 2
                                               : time.tv_sec * kSecond + time.tv_nsec;
}
constexpr timespec to_timespec(Nanos time) { return {time / kSecond, time % kSecond}; }

// Not through libc, where another preload may be faking the time. The kernel's own fast function
// is used once find_fast_clock() has run.
Nanos now(clockid_t clock = CLOCK_MONOTONIC);
void find_fast_clock();
void give_up_fast_clock();  // It reads the cycle counter, which a thread may make a fault.

// Whether this thread's system calls trap, unless they are made from our own code. The fast
// function makes one where the timer is an HPET or Xen's, and a trap is fatal while signals are
// blocked.
inline constinit thread_local bool outside_calls_trap = false;

// For any thread of this process. Zero if it cannot be had.
inline Nanos cpu_time_of(int thread) {
  constexpr unsigned kExactForOneThread = 6;
  timespec time{};
  call(SYS_clock_gettime,
       static_cast<clockid_t>(~static_cast<unsigned>(thread) << 3 | kExactForOneThread), &time);
  return to_nanos(time);
}

inline void sleep_for(Nanos time) {
  const timespec span = to_timespec(time);
  call(SYS_nanosleep, &span, nullptr);
}

}  // namespace gleaner::os
