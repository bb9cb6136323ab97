#include "interpose/signal_stack.h"

#include "interpose/export.h"
#include "lib/heap/allocator.h"
#include "scanner/world/trap_state.h"

namespace gleaner::interpose {
namespace {

constinit thread_local Range registered{};

void note_signal_stack(Range stack) {
  if (!registered.empty()) heap::set_pinned(registered.start, false);
  registered = stack;
  if (!stack.empty()) heap::set_pinned(stack.start, true);
}

}  // namespace

long change_signal_stack(const stack_t* next, stack_t* before, FunctionRef<long()> call) {
  const stack_t wanted = next != nullptr ? *next : stack_t{};  // `before` may be the same variable.
  const long result = call();
  if (result != 0) return result;
  world::hide_lent_stack(before);
  if (next != nullptr) {
    const bool disabled = (wanted.ss_flags & SS_DISABLE) != 0;
    note_signal_stack(disabled ? Range{} : Range::sized(address_of(wanted.ss_sp), wanted.ss_size));
  }
  return 0;
}

void give_up_signal_stack_in(Range memory) {
  if (registered.within(memory).empty()) return;
  const int saved_errno = errno;
  const stack_t none{.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
  if (GLEANER_NEXT(sigaltstack)(&none, nullptr) == 0) note_signal_stack({});
  errno = saved_errno;
}

}  // namespace gleaner::interpose
