// Installing signal handlers and stacks. See scanner/world/signal_actions.h.

#include "interpose/signals.h"

#include <csignal>
#include <cstring>
#include <optional>

#include "interpose/export.h"
#include "interpose/signal_stack.h"
#include "interpose/startup.h"
#include "lib/heap/fork.h"
#include "scanner/collector.h"
#include "scanner/errands.h"
#include "scanner/world/signal_actions.h"

using namespace gleaner;

namespace {

using Action = struct sigaction;

os::SignalAction for_kernel(const Action& action) {
  os::SignalAction result{
      .handler = reinterpret_cast<Address>(action.sa_handler),
      .flags = static_cast<unsigned>(action.sa_flags) | os::SignalAction::kHasRestorer,
      .restorer = action.sa_restorer};
  std::memcpy(&result.mask, &action.sa_mask, sizeof result.mask);
  return result;
}

void from_kernel(const os::SignalAction& action, Action& result) {
  result.sa_handler = reinterpret_cast<sighandler_t>(action.handler);
  result.sa_flags = static_cast<int>(action.flags);
  result.sa_restorer = action.restorer;
  std::memcpy(&result.sa_mask, &action.mask, sizeof action.mask);
}

bool is_the_programs(int signal) {
  constexpr int kFirstReserved = 32;
  return signal >= 1 && signal <= os::kLastSignal &&
         (signal < kFirstReserved || signal >= SIGRTMIN);
}

int call_and_adopt(int signal, const Action* next, Action* before, decltype(&sigaction) call) {
  const int result = call(signal, next, before);
  if (result == 0 && world::handlers_are_adopted() && is_the_programs(signal)) {
    if (before != nullptr)
      from_kernel(world::as_the_program_knows(signal, for_kernel(*before)), *before);
    world::adopt_handler(signal);
  }
  return result;
}

// No function here calls the exported sigaction. libc's do not, and a preload that wraps several of
// them, such as Java's libjsig, would wait for its own lock.
int change_action(int signal, const Action* next, Action* before, decltype(&sigaction) call) {
  if (world::handlers_are_adopted() && is_the_programs(signal)) {
    const os::SignalAction wanted = next != nullptr ? for_kernel(*next) : os::SignalAction{};
    os::SignalAction was;
    const long error =
        world::swap_program_action(signal, next != nullptr ? &wanted : nullptr, &was);
    if (error == 0 && before != nullptr) from_kernel(was, *before);
    return static_cast<int>(interpose::with_errno(error));
  }
  return call_and_adopt(signal, next, before, call);  // The collector may begin meanwhile.
}

// Null unless a library after ours wraps it.
constinit decltype(&sigaction) wrapped_sigaction = nullptr;

int behind_wrapper(int signal, const Action* next, Action* before) {
  return change_action(signal, next, before, wrapped_sigaction);
}

int change_action(int signal, const Action* next, Action* before) {
  interpose::ensure_started();
  const auto call = GLEANER_NEXT(sigaction);
  if (wrapped_sigaction == nullptr) return change_action(signal, next, before, call);
  // A wrapper that found libc's before we started replaces the barrier's handlers for a moment.
  std::optional<scanner::CollectorAtRest> resting;
  if (next != nullptr && (signal == SIGSEGV || signal == SIGSYS) && !heap::holds_a_lock() &&
      scanner::can_wait_for_collector()) {
    resting.emplace();
  }
  return call_and_adopt(signal, next, before, call);
}

// The older interfaces are built on that, since libc's would go round it.
constinit Relaxed<os::SignalSet> interrupting;

sighandler_t install(int signal, sighandler_t handler, unsigned flags, bool blocks_itself) {
  Action action{};
  Action before{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  if (handler == SIG_ERR || !is_the_programs(signal)) return errno = EINVAL, SIG_ERR;
  if (blocks_itself) sigaddset(&action.sa_mask, signal);
  return change_action(signal, &action, &before) == 0 ? before.sa_handler : SIG_ERR;
}

sighandler_t install_restarting(int signal, sighandler_t handler) {
  const bool interrupts =
      is_the_programs(signal) && (interrupting.get() & os::signal_bit(signal)) != 0;
  return install(signal, handler, interrupts ? 0 : SA_RESTART, true);
}

sighandler_t install_once(int signal, sighandler_t handler) {
  return install(signal, handler, SA_RESETHAND | SA_NODEFER, false);
}

}  // namespace

void interpose::meet_sigaction_wrapper() {
  wrapped_sigaction = reinterpret_cast<decltype(&sigaction)>(
      go_behind_wrapper("sigaction", "__sigaction", reinterpret_cast<Address>(behind_wrapper)));
}

// clang-format off
GLEANER_EXPORT int sigaction(int signal, const Action* next, Action* before) noexcept   { return change_action(signal, next, before); }
GLEANER_EXPORT int __sigaction(int signal, const Action* next, Action* before) noexcept { return change_action(signal, next, before, GLEANER_NEXT(__sigaction)); }
GLEANER_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept        { return install_restarting(number, handler); }
GLEANER_EXPORT sighandler_t bsd_signal(int number, sighandler_t handler) noexcept    { return install_restarting(number, handler); }
GLEANER_EXPORT sighandler_t ssignal(int number, sighandler_t handler) noexcept       { return install_restarting(number, handler); }
GLEANER_EXPORT sighandler_t sysv_signal(int number, sighandler_t handler) noexcept   { return install_once(number, handler); }
GLEANER_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept { return install_once(number, handler); }
GLEANER_EXPORT int sigignore(int number) noexcept { return install(number, SIG_IGN, 0, false) == SIG_ERR ? -1 : 0; }
// clang-format on

GLEANER_EXPORT sighandler_t sigset(int signal, sighandler_t handler) noexcept {
  Action before{};
  sigset_t only{};
  sigset_t blocked{};
  if (sigaddset(&only, signal) != 0 || change_action(signal, nullptr, &before) != 0 ||
      (handler != SIG_HOLD && install(signal, handler, 0, false) == SIG_ERR) ||
      sigprocmask(handler == SIG_HOLD ? SIG_BLOCK : SIG_UNBLOCK, &only, &blocked) != 0) {
    return SIG_ERR;
  }
  return sigismember(&blocked, signal) == 1 ? SIG_HOLD : before.sa_handler;
}

GLEANER_EXPORT int siginterrupt(int signal, int interrupts) noexcept {
  Action action{};
  if (change_action(signal, nullptr, &action) != 0) return -1;
  const os::SignalSet only = os::signal_bit(signal);
  interrupts != 0 ? interrupting.set_bits(only) : interrupting.clear_bits(only);
  action.sa_flags = interrupts != 0 ? action.sa_flags & ~SA_RESTART : action.sa_flags | SA_RESTART;
  return change_action(signal, &action, nullptr);
}

GLEANER_EXPORT int sigaltstack(const stack_t* next, stack_t* before) noexcept {
  return static_cast<int>(interpose::change_signal_stack(
      next, before, [&] { return long{GLEANER_NEXT(sigaltstack)(next, before)}; }));
}
