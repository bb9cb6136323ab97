// Programs free or unmap a signal stack that is still registered, and get away with it because no
// signal comes. Ours do come, so such a stack is unregistered first, or else not freed.
#pragma once

#include <csignal>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::interpose {

// `call()` is sigaltstack, with these arguments.
long change_signal_stack(const stack_t* next, stack_t* before, FunctionRef<long()> call);

// Unregisters this thread's signal stack, if it lies in `memory`.
void give_up_signal_stack_in(Range memory);

}  // namespace gleaner::interpose
