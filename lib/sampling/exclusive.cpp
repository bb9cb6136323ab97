#include "lib/sampling/exclusive.h"

#include "lib/os/signals.h"
#include "lib/os/table.h"

namespace gleaner::sampling {
namespace {

constexpr std::size_t kStackBytes = 256 * kKiB;
// libunwind indexes arrays on its stack by register numbers that it does not check. This much lies
// above the stack, untouched, for any number that an unwind table can name in two bytes.
constexpr std::size_t kSlack = 256 * kKiB;

// The barrier may need these two at any moment: see [traps-never-blocked].
constexpr os::SignalSet kHeldOff = ~(os::signal_bit(SIGSEGV) | os::signal_bit(SIGSYS));

constinit os::Mutex mutex;
constinit os::Region stack{kStackBytes + kSlack};

}  // namespace

bool run_exclusively(FunctionRef<void(const Exclusive&)> work) {
  if (os::forbidden_calls.has(SYS_rt_sigprocmask) || mutex.is_held_by_this_thread() ||
      !stack.ensure(kStackBytes + kSlack)) {
    return false;
  }
  const os::SignalSet before = os::change_mask(SIG_BLOCK, kHeldOff);
  {
    const os::Held held(mutex);
    const Exclusive exclusive{cpu::frame_registers()};
    auto run = [&] { work(exclusive); };
    cpu::gleaner_call_on_stack(
        &run, [](void* erased) { (*static_cast<decltype(run)*>(erased))(); },
        stack.start() + kStackBytes);
  }
  os::change_mask(SIG_UNBLOCK, kHeldOff & ~before);
  return true;
}

bool release_after_fork() {
  const bool was_held = !mutex.try_lock();
  mutex.reset();
  return was_held;
}

}  // namespace gleaner::sampling
