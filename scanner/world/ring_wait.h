// Hides our stops from io_uring_enter. liburing makes that call with an instruction of its own,
// where no wrapper can repeat it, so the handler of the stop does the rest of the waiting.
#pragma once

#include "lib/base/relaxed.h"
#include "lib/os/clock.h"
#include "lib/os/signals.h"
#include "scanner/world/interruptions.h"

namespace gleaner::world {

// IORING_ENTER_REGISTERED_RING: the first argument is an index, and no descriptor.
inline constexpr Address kEntersByIndex = 1 << 4;

// The kernel's io_uring_getevents_arg, which the build machine's headers may lack.
struct RingWaitExtras {
  static constexpr Address kFlag = 1 << 3;
  static constexpr Address kRegisteredFlag = 1 << 6;

  Address mask = 0;
  std::uint32_t mask_size = 0;
  std::uint32_t least_microseconds = 0;
  Address timeout = 0;
};

// Zero if it is not known.
inline constinit thread_local Relaxed<Nanos> ring_wait_began;

// For wrappers. Without one of these, a timeout is counted from the first stop, and so runs long.
class [[nodiscard]] RingWaitTimer {
 public:
  RingWaitTimer() : outer_(ring_wait_began.exchange(os::now())) {}
  RingWaitTimer(const RingWaitTimer&) = delete;
  ~RingWaitTimer() { ring_wait_began.set(outer_); }

 private:
  Nanos outer_;
};

// The last thing that the handler of a stop does, with every signal blocked.
void finish_ring_wait(siginfo_t& info, cpu::Context context);

// The same for a wrapper, where that handler cannot see the call. `watch` began before the call,
// and `result` is what came of it. Both results are the kernel's: an error is negated.
long finish_ring_wait(const std::array<Address, 6>& arguments, long result,
                      InterruptionWatch& watch);

}  // namespace gleaner::world
