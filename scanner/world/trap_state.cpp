#include "scanner/world/trap_state.h"

#include <sys/prctl.h>
#include <unistd.h>

#include "lib/base/relaxed.h"
#include "lib/heap/layout.h"
#include "lib/os/clock.h"
#include "lib/os/elf_image.h"
#include "lib/os/table.h"

namespace gleaner::world {
namespace {

// A handler of the program's runs here if its signal interrupts one of ours, so it is generous.
constexpr std::size_t kStackBytes = 256 * kKiB;
// With more threads than this, arming fails.
constexpr std::size_t kMostStacks = 65536;

struct ThreadTraps {
  os::SignalSet hidden;
  std::size_t stack_number;  // From 1.
};
constinit thread_local ThreadTraps traps{};

// Each stack holds the number of the last arming stop at which its thread was seen. One that
// missed a stop that every thread answered belongs to a thread that has gone.
constinit os::Region stack_memory{kMostStacks * kStackBytes};
constinit os::Table<std::atomic<std::uint32_t>> last_seen{kMostStacks};
constinit Relaxed<std::uint32_t> this_stop{1};
constinit Relaxed<std::uint32_t> last_whole_stop{1};
constinit Relaxed<std::size_t> next_to_try;
constinit Range own_code;

std::size_t stack_count() { return stack_memory.size() / kStackBytes; }

bool borrow_stack() {
  while (traps.stack_number == 0) {
    const std::size_t index = next_to_try.fetch_add(1);
    if (index >= stack_count()) return false;
    if (last_seen[index] < last_whole_stop.get()) traps.stack_number = index + 1;
  }
  last_seen[traps.stack_number - 1] = this_stop.get();
  return true;
}

}  // namespace

bool is_armed() { return os::outside_calls_trap; }
os::SignalSet hidden_mask() { return os::outside_calls_trap ? traps.hidden : 0; }
void add_to_hidden_mask(os::SignalSet mask) { traps.hidden |= mask & kTrapSignals; }

bool arm(cpu::Context context) {
  if (!borrow_stack()) return false;
  if (!os::outside_calls_trap &&
      os::call(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, own_code.start,
               own_code.size(), nullptr) != 0) {
    return false;
  }
  context.signal_mask() |= hidden_mask();
  os::outside_calls_trap = true;
  adapt_for_traps(context);
  return true;
}

void disarm(cpu::Context context) {
  context.signal_mask() |= hidden_mask();
  os::call(SYS_prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, nullptr);
  os::outside_calls_trap = false;
}

void adapt_for_traps(cpu::Context context) {
  traps.hidden = context.signal_mask() & kTrapSignals;
  context.signal_mask() &= ~kTrapSignals;
  // A detoured call must trap again, or its buffers would be protected under it.
  context.leave_detour();
  if (context.signal_stack().ss_size == 0) {
    const Address start = stack_memory.start() + (traps.stack_number - 1) * kStackBytes;
    context.signal_stack() = {.ss_sp = pointer_to(start), .ss_flags = 0, .ss_size = kStackBytes};
  }
}

void make_stack_safe() {
  // Any call through libc traps, which has the stack held. So does arming, if that comes later.
  if (os::outside_calls_trap && heap::heap_range().contains(cpu::stack_pointer())) getpid();
}

bool provide_signal_stacks(std::size_t threads) {
  own_code = os::ElfImage::own().segment_with(PF_X);
  this_stop.add(1);
  next_to_try.set(0);
  std::size_t taken = 0;
  for (std::size_t index = 0; index < stack_count(); ++index) {
    if (last_seen[index] >= last_whole_stop.get()) ++taken;
  }
  // All that are taken may belong to threads that have gone, and more may start before the stop.
  const std::size_t wanted = taken + threads + threads / 4 + 2;
  return last_seen.ensure(kMostStacks) && stack_memory.ensure(wanted * kStackBytes);
}

void recover_signal_stacks() { last_whole_stop.set(this_stop.get()); }

Range lent_stack_around(Address address) {
  const Range all = Range::sized(stack_memory.start(), stack_memory.size());
  if (!all.contains(address)) return {};
  return Range::sized(all.start + align_down(address - all.start, kStackBytes), kStackBytes);
}

void hide_lent_stack(stack_t* reported) {
  if (reported != nullptr && !lent_stack_around(address_of(reported->ss_sp)).empty()) {
    *reported = {.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
  }
}

}  // namespace gleaner::world
