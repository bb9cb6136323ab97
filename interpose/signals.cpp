// Installing signal handlers and stacks. See scanner/world/signal_actions.h.
#include <pthread.h>
#include <ucontext.h>

#include <csignal>
#include <cstring>

#include "interpose/export.h"
#include "scanner/roots/roots.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/trap_state.h"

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

// The older interfaces keep state in libc, so libc installs the handler and we adopt it at once.
// An armed thread's call is trapped, and ends the barrier before it takes effect.
template <typename Call>
sighandler_t adopt_after(int signal, Call call) {
  Action before{};
  const bool known = world::handlers_are_adopted() && sigaction(signal, nullptr, &before) == 0;
  const sighandler_t result = call();
  if (result == SIG_ERR || !world::handlers_are_adopted()) return result;
  const Address told =
      world::as_the_program_knows(signal, {.handler = reinterpret_cast<Address>(result)}).handler;
  world::adopt_handler(signal);
  return known && result != SIG_HOLD ? before.sa_handler : reinterpret_cast<sighandler_t>(told);
}

}  // namespace

GLEANER_EXPORT int sigaction(int signal, const Action* next, Action* before) noexcept {
  if (world::handlers_are_adopted() && is_the_programs(signal)) {
    const os::SignalAction wanted = next != nullptr ? for_kernel(*next) : os::SignalAction{};
    os::SignalAction was;
    const long error =
        world::swap_program_action(signal, next != nullptr ? &wanted : nullptr, &was);
    if (error == 0 && before != nullptr) from_kernel(was, *before);
    return static_cast<int>(interpose::with_errno(error));
  }
  const int result = GLEANER_NEXT(sigaction)(signal, next, before);
  // The collector may have begun during the call.
  if (result == 0 && world::handlers_are_adopted()) {
    if (before != nullptr)
      from_kernel(world::as_the_program_knows(signal, for_kernel(*before)), *before);
    world::adopt_handler(signal);
  }
  return result;
}

extern "C" sighandler_t bsd_signal(int, sighandler_t) noexcept;

#define OLD_INTERFACE(name)                                                          \
  GLEANER_EXPORT sighandler_t name(int number, sighandler_t handler) noexcept {      \
    return adopt_after(number, [&] { return GLEANER_NEXT(name)(number, handler); }); \
  }
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
OLD_INTERFACE(signal)
OLD_INTERFACE(bsd_signal)
OLD_INTERFACE(ssignal)
OLD_INTERFACE(sysv_signal)
OLD_INTERFACE(__sysv_signal)
OLD_INTERFACE(sigset)

GLEANER_EXPORT int sigaltstack(const stack_t* next, stack_t* before) noexcept {
  const int result = GLEANER_NEXT(sigaltstack)(next, before);
  if (result == 0) world::hide_lent_stack(before);
  return result;
}

GLEANER_EXPORT int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                         size_t size) noexcept {
  roots::note_custom_stack(Range::sized(address_of(stack), size));
  return GLEANER_NEXT(pthread_attr_setstack)(attributes, stack, size);
}

// makecontext takes any number of arguments.
extern "C" [[gnu::used]] void* gleaner_choose_makecontext(const ucontext_t* context) {
  const stack_t& stack = context->uc_stack;
  roots::note_custom_stack(Range::sized(address_of(stack.ss_sp), stack.ss_size));
  return reinterpret_cast<void*>(GLEANER_NEXT(makecontext));
}
GLEANER_EXPORT_DETOUR(makecontext, gleaner_choose_makecontext);
