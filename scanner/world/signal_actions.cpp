#include "scanner/world/signal_actions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "lib/os/futex.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/trap_state.h"

namespace gleaner::world {
namespace {

using os::signal_bit;
using os::SignalAction;
using os::SignalSet;

// Written under the lock, with signals blocked. Handlers read it without, field by field.
struct Entry {
  Relaxed<FirstRefusal> look;
  Relaxed<Address> handler;
  Relaxed<unsigned long> flags;
  Relaxed<SignalSet> mask;
  void (*restorer)() = nullptr;
};
constinit std::array<Entry, os::kLastSignal + 1> entries;
constinit os::Mutex mutex;
constinit Relaxed<void (*)(cpu::Context)> hold_stack;
constinit Relaxed<bool> distrusts_signal_stacks;
constinit std::atomic<int> adopting_process{0};
constinit Range libc_code;

struct RestartingCall {
  Address instruction;
  Address stack_floor;
  int traps;
};
constinit thread_local RestartingCall restarting{};

bool can_fail_with_eintr(cpu::Context context) {
  if (context.call_number() == SYS_futex) {
    const Address operation = context.call_arguments()[1] & FUTEX_CMD_MASK;
    return operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET;
  }
  // clang-format off
  constexpr auto kCalls = std::to_array<long>({
      SYS_read, SYS_readv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwritev2, SYS_open, SYS_openat,
      SYS_openat2, SYS_ioctl, SYS_fcntl, SYS_flock, SYS_wait4, SYS_waitid, SYS_accept, SYS_accept4,
      SYS_connect, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
      SYS_splice, SYS_vmsplice, SYS_sendfile, SYS_tee, SYS_mq_timedsend, SYS_mq_timedreceive});
  // clang-format on
  return std::ranges::find(kCalls, context.call_number()) != kCalls.end();
}

// The stop signal is blocked on entry, so that arming cannot come between the kernel's making of
// the frame and our reading of it. `how` and `mask` then give the handler its proper mask.
void run_program_handler(int signal, siginfo_t* info, void* frame, int how, SignalSet mask) {
  const cpu::Context context(frame);
  Entry& entry = entries[signal];
  const Address handler = entry.handler.get();
  if (how == SIG_SETMASK && (entry.flags.get() & SA_RESETHAND) != 0) entry.handler.set(0);
  bool restarts = context.is_restarting_call();
  context.leave_detour();
  const RestartingCall call = std::exchange(restarting, {});
  if (call.instruction == context.instruction() && call.stack_floor == context.stack_floor()) {
    restarts = (entry.flags.get() & SA_RESTART) != 0 || !can_fail_with_eintr(context);
    if (!restarts) context.interrupt_call();
  }
  // Or a stop that came as the handler returned would pass for the cause of its EINTR.
  context.forget_call();
  // A call that restarts goes on as if nothing had happened, and so must its wrapper.
  if (!restarts) interruptions.set(interruptions.get() + kOneHandler);
  context.signal_mask() |= hidden_mask();

  const SignalSet unblocked = kStopSignalBit | (is_armed() ? kTrapSignals : 0);
  if (how == SIG_SETMASK) {
    add_to_hidden_mask(mask);
    os::change_mask(SIG_SETMASK, mask & ~unblocked);
  } else {
    add_to_hidden_mask(os::change_mask(SIG_UNBLOCK, unblocked));
  }
  if (handler > 1) reinterpret_cast<os::SignalHandler>(handler)(signal, info, frame);

  os::change_mask(SIG_SETMASK, os::kAllSignals);
  if (is_armed()) adapt_for_traps(context);
}

// `next` runs on the stack that the program asked for.
void on_proper_stack(os::SignalHandler next, int signal, siginfo_t* info, void* frame) {
  const cpu::Context context(frame);
  if (const auto hold = hold_stack.get(); hold != nullptr && is_armed()) hold(context);
  const bool wants_signal_stack = (entries[signal].flags.get() & SA_ONSTACK) != 0 &&
                                  lent_stack_around(address_of(frame)).empty();
  if (!wants_signal_stack && context.switched_to_signal_stack()) {
    context.move_to_interrupted_stack(next, signal, info);
  }
  next(signal, info, frame);
}

void pass_on(int signal, siginfo_t* info, void* frame) {
  run_program_handler(signal, info, frame, SIG_UNBLOCK, 0);
}

void pass_on_claimed(int signal, siginfo_t* info, void* frame) {
  const Entry& entry = entries[signal];
  SignalSet mask = cpu::Context(frame).signal_mask() | hidden_mask() | entry.mask.get();
  if ((entry.flags.get() & SA_NODEFER) == 0) mask |= signal_bit(signal);
  run_program_handler(signal, info, frame, SIG_SETMASK, mask);
}

void trampoline(int signal, siginfo_t* info, void* frame) {
  on_proper_stack(pass_on, signal, info, frame);
}

// Does what the kernel would have done, had the program's action been installed.
void claimed_trampoline(int signal, siginfo_t* info, void* frame) {
  const cpu::Context context(frame);
  const Entry& entry = entries[signal];
  if (entry.look.get()(*info, context)) return;

  const SignalAction action{.handler = entry.handler.get()};
  const bool from_fault = info->si_code > 0;
  if (!action.has_handler() || (from_fault && (hidden_mask() & signal_bit(signal)) != 0)) {
    if (action.handler != 0 && !from_fault) return;
    const SignalAction fatal;
    os::swap_action(signal, &fatal, nullptr);
    return resend(*info);
  }
  on_proper_stack(pass_on_claimed, signal, info, frame);
}

Address trampoline_for(int signal) {
  return reinterpret_cast<Address>(entries[signal].look.get() != nullptr ? claimed_trampoline
                                                                         : trampoline);
}

bool is_trampoline(const SignalAction& action) {
  return action.handler == reinterpret_cast<Address>(trampoline) ||
         action.handler == reinterpret_cast<Address>(claimed_trampoline);
}

// Those of the trampoline that stands in for a handler with the flags `wanted`.
unsigned long flags_for(int signal, unsigned long wanted) {
  const bool claimed = entries[signal].look.get() != nullptr;
  unsigned long on_stack = signal != kStopSignal ? wanted & SA_ONSTACK : 0;
  // The thread's own stack may be tiny, as in Go, or protected by the barrier.
  if (signal_stacks_are_trusted() && (claimed || hold_stack.get() != nullptr))
    on_stack = SA_ONSTACK;
  return (claimed ? SA_RESTART : wanted) | on_stack | SA_SIGINFO | SignalAction::kHasRestorer;
}

long install(const os::Held&, int signal, const SignalAction& wanted,
             SignalAction* replaced = nullptr) {
  Entry& entry = entries[signal];
  const bool claimed = entry.look.get() != nullptr;
  // The entry stays as it is, for any trampoline that has just been entered.
  if (!claimed && !wanted.has_handler()) return os::swap_action(signal, &wanted, replaced);
  entry.flags.set(wanted.flags);
  entry.mask.set(wanted.mask & ~(signal_bit(SIGKILL) | signal_bit(SIGSTOP)));
  entry.restorer = wanted.restorer;
  entry.handler.set(wanted.handler);
  const SignalAction ours{.handler = trampoline_for(signal),
                          .flags = flags_for(signal, wanted.flags),
                          .restorer = cpu::gleaner_signal_return,
                          .mask = claimed ? os::kAllSignals : wanted.mask | kStopSignalBit};
  return os::swap_action(signal, &ours, replaced);
}

// While glibc waits for the lock on utmp or the passwords, it has a handler of its own for SIGALRM.
// It then puts our trampoline back, which must still lead to the program's.
bool is_borrowed_by_libc(int signal, const SignalAction& present) {
  return signal == SIGALRM && entries[signal].handler.get() != 0 &&
         libc_code.contains(present.handler);
}

void adopt(const os::Held& held, int signal) {
  SignalAction present;
  if (os::swap_action(signal, nullptr, &present) != 0) return;
  if (present.handler == trampoline_for(signal) && present.restorer == cpu::gleaner_signal_return &&
      ((present.flags ^ flags_for(signal, entries[signal].flags.get())) &
       (SA_ONSTACK | SA_SIGINFO)) == 0) {
    return;
  }
  if (!present.has_handler() && entries[signal].look.get() == nullptr) return;
  if (is_borrowed_by_libc(signal, present)) return;
  // libc may install another between our look and our change.
  SignalAction replaced;
  if (install(held, signal, as_the_program_knows(signal, present), &replaced) == 0 &&
      replaced != present) {
    install(held, signal, replaced);
  }
}

}  // namespace

void note_code_of_libc(Range code) { libc_code = code; }

void claim_signal(int signal, FirstRefusal look) { entries[signal].look.set(look); }

void expect_protected_stacks(void (*hold)(cpu::Context)) { hold_stack.set(hold); }

bool signal_stacks_are_trusted() { return !distrusts_signal_stacks.get(); }

void distrust_signal_stacks() {
  distrusts_signal_stacks.set(true);
  for (int signal = 1; signal <= os::kLastSignal && handlers_are_adopted(); ++signal) {
    adopt_handler(signal);
  }
}

void adopt_handler(int signal) {
  make_stack_safe();
  const os::SignalsBlocked blocked;
  const os::Held held(mutex);
  if (adopting_process == os::process_id()) adopt(held, signal);
}

void adopt_handlers() {
  const os::SignalsBlocked blocked;
  const os::Held held(mutex);
  adopting_process = os::process_id();
  for (int signal = 1; signal <= os::kLastSignal; ++signal) adopt(held, signal);
}

bool handlers_are_adopted() { return adopting_process != 0; }

SignalAction as_the_program_knows(int signal, const SignalAction& in_kernel) {
  const Entry& entry = entries[signal];
  if (is_trampoline(in_kernel)) {
    return {entry.handler.get(), entry.flags.get(), entry.restorer, entry.mask.get()};
  }
  // SA_RESETHAND has removed the trampoline, and left the rest. Without its flag, a restorer is
  // junk.
  if ((in_kernel.flags & SignalAction::kHasRestorer) != 0 &&
      in_kernel.restorer == cpu::gleaner_signal_return) {
    return {in_kernel.handler, entry.flags.get(), entry.restorer, entry.mask.get()};
  }
  return in_kernel;
}

long swap_program_action(int signal, const SignalAction* next, SignalAction* before) {
  make_stack_safe();
  const os::SignalsBlocked blocked;
  const os::Held held(mutex);
  SignalAction present;
  if (const long error = os::swap_action(signal, nullptr, &present); error != 0) return error;
  if (before != nullptr) *before = as_the_program_knows(signal, present);
  if (next == nullptr) return 0;
  // The child of a vfork has its own actions, but shares this table with its parent.
  if (adopting_process != os::process_id()) {
    SignalAction direct = *next;
    direct.restorer = cpu::gleaner_signal_return;
    return os::swap_action(signal, &direct, nullptr);
  }
  return install(held, signal, as_the_program_knows(signal, *next));
}

bool note_restarting_call(cpu::Context context) {
  if (!context.is_restarting_call()) return false;
  context.leave_detour();
  restarting = {context.instruction(), context.stack_floor(), 0};
  return true;
}

void note_trapped_call() {
  if (restarting.traps++ > 0) restarting = {};
}

void resend(siginfo_t& info) {
  os::call(SYS_rt_tgsigqueueinfo, os::process_id(), os::thread_id(), info.si_signo, &info);
}

void signal_actions_after_fork() {
  mutex.reset();
  if (adopting_process != 0) adopting_process = os::process_id();
}

}  // namespace gleaner::world
