#include "lib/os/clock.h"

#include "lib/base/relaxed.h"
#include "lib/os/elf_image.h"

namespace gleaner::os {
namespace {

using ReadClock = int (*)(clockid_t, timespec*);

int ask_kernel(clockid_t clock, timespec* time) {
  return static_cast<int>(call(SYS_clock_gettime, clock, time));
}

constinit Relaxed<ReadClock> read_clock{ask_kernel};

}  // namespace

Nanos now(clockid_t clock) {
  timespec time{};
  ReadClock read = read_clock.get();
  if (forbidden_calls.has(SYS_clock_gettime)) [[unlikely]] {
    // The vDSO makes that call for CPU time, and for any fine clock where the timer is an HPET.
    if (clock == CLOCK_THREAD_CPUTIME_ID) return 0;
    if (clock == CLOCK_MONOTONIC) clock = CLOCK_MONOTONIC_COARSE;
    if (clock == CLOCK_REALTIME) clock = CLOCK_REALTIME_COARSE;
  } else if (outside_calls_trap && clock != CLOCK_MONOTONIC_COARSE) [[unlikely]] {
    read = ask_kernel;
  }
  read(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

void find_fast_clock() {
  const Address fast = find_in_vdso(cpu::kFastClock);
  if (fast != 0) read_clock.set(reinterpret_cast<ReadClock>(fast));
}

void give_up_fast_clock() { read_clock.set(ask_kernel); }

}  // namespace gleaner::os
