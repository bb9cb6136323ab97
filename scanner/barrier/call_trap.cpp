#include "scanner/barrier/call_trap.h"

#include <sys/prctl.h>

#include <cstring>

#include <utility>

#include "lib/heap/layout.h"
#include "lib/os/careful_read.h"
#include "lib/os/limits.h"
#include "scanner/barrier/barrier.h"
#include "scanner/barrier/call_effects.h"
#include "scanner/barrier/protection.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/fault_guard.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/threads.h"
#include "scanner/world/trap_state.h"

namespace gleaner::barrier {
namespace {

constexpr int kFromDispatch = 2;  // SYS_USER_DISPATCH

constinit Relaxed<bool> unavailable;
constinit Relaxed<bool> delays_calls;
constinit bool threads_may_be_armed = false;

// The kernel writes signal frames to stacks, and rseq state beside the thread pointer, at any time.
void hold_stacks(cpu::Context context) {
  const stack_t& signal_stack = context.signal_stack();
  hold_writable(Range::sized(address_of(signal_stack.ss_sp), signal_stack.ss_size));
  hold_writable(writable_around(context.stack_pointer() - 1));
  hold_writable(writable_around(cpu::thread_pointer()));
}

bool arm_thread(cpu::Context context) {
  hold_stacks(context);
  return world::arm(context);
}

void stand_down(cpu::Context context) {
  lift_protection();
  world::disarm(context);
}

// A trap signal that somebody sent while the program has it blocked must wait.
bool keep_pending(siginfo_t& info, cpu::Context context) {
  if (info.si_code > 0 || (world::hidden_mask() & os::signal_bit(info.si_signo)) == 0) return false;
  stand_down(context);
  world::resend(info);
  return true;
}

// rt_sigprocmask, on the mask that the handler will return to. False if the kernel would refuse it.
bool change_mask_for(cpu::Context context) {
  const auto [how, next, before, size, unused, unused_too] = context.call_arguments();
  const os::SignalSet present = context.signal_mask() | world::hidden_mask();
  os::SignalSet wanted = present;
  if (size != sizeof wanted) return false;
  if (next != 0) {
    if (static_cast<unsigned>(how) > SIG_SETMASK ||
        os::copy_readable(Range::sized(next, size), &wanted) != size) {
      return false;
    }
    if (static_cast<int>(how) == SIG_BLOCK) wanted |= present;
    if (static_cast<int>(how) == SIG_UNBLOCK) wanted = present & ~wanted;
  }
  if (before != 0) {
    hold_writable(Range::sized(before, size));
    if (os::call(SYS_rt_sigprocmask, SIG_BLOCK, nullptr, before, size) != 0) return false;
    std::memcpy(pointer_to(before), &present, size);
  }
  context.signal_mask() = wanted;
  world::adapt_for_traps(context);
  context.set_call_result(0);
  return true;
}

bool look_at_trap(siginfo_t& info, cpu::Context context) {
  if (info.si_code != kFromDispatch || !world::is_armed()) return keep_pending(info, context);
  world::note_trapped_call();
  const long number = info.si_arch == cpu::kCallConvention ? info.si_syscall : -1;
  if (number == SYS_rt_sigreturn) {
    world::adapt_for_traps(context.returning_to());
    context.returning_to().resume();
  }
  if (is_protecting()) {
    hold_stacks(context);
    if (number == SYS_rt_sigprocmask) {
      if (change_mask_for(context)) return true;
    } else if (for_each_output(number, context.call_arguments(),
                               [](Range output) { hold_writable(output); })) {
      context.detour_call();
      return true;
    }
    if (delays_calls.get() && (context.signal_mask() & world::kStopSignalBit) == 0) {
      // It traps again, and can be stopped in between.
      os::sleep_for(100 * kMicrosecond);
      context.repeat_call();
      return true;
    }
  }
  stand_down(context);
  context.repeat_call();
  return true;
}

bool begin(bool insist) {
  delays_calls.set(insist);
  world::claim_signal(SIGSYS, look_at_trap);
  world::expect_protected_stacks([](cpu::Context context) {
    if (!heap::heap_range().contains(context.stack_pointer() - 1)) return;
    const os::SignalsBlocked blocked;
    hold_stacks(context);
  });
  prepare_protection(roots::spare_mappings());
  if (!world::provide_signal_stacks(world::count_threads())) return false;
  roots::prepare_to_judge_queues();
  threads_may_be_armed = true;
  const world::StoppedWorld stopped(arm_thread);
  if (!stopped.failure().empty()) return false;
  world::recover_signal_stacks();
  // A handler may have been installed behind our back just before its thread stopped.
  world::adopt_handlers();
  // The limit may be newer than the choice of barrier. To set one from here on is to lift it.
  if (os::data_is_limited()) return false;
  // A pending io_uring request would fail on a protected page. A new one needs a call, which traps.
  if (roots::judge_queues(stopped) != roots::AsyncIo::kQuiet) return false;
  start_protecting();
  return true;
}

}  // namespace

constinit const Barrier kMprotect{
    .name = "mprotect",
    .begin = begin,
    .clean = protect_dirty_pages,
    .list_dirty = [](const world::StoppedWorld&) { return list_unprotected_pages(); },
    .end = lift_protection,
    .time_in_faults = time_in_faults,
};

bool calls_can_be_trapped() {
  return cpu::kCanDetourCalls && !unavailable.get() && !os::forbidden_calls.has(SYS_mprotect) &&
         os::call(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, nullptr) == 0;
}

void disarm_all_threads() {
  if (!std::exchange(threads_may_be_armed, false)) return;
  const world::StoppedWorld stopped([](cpu::Context context) {
    context.leave_detour();
    if (world::is_armed()) world::disarm(context);
    return true;
  });
}

void forbid_call_traps() { unavailable.set(true); }

bool look_at_fault(siginfo_t& info, cpu::Context context) {
  if (world::absorb_collector_fault(info, context)) return true;
  if (!world::is_armed()) return false;
  if (info.si_code == SEGV_ACCERR) {
    hold_stacks(context);
    return absorb_write_fault(address_of(info.si_addr));
  }
  return keep_pending(info, context);
}

}  // namespace gleaner::barrier
