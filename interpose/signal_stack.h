// Programs leave a signal stack registered after its memory has gone to another use, and get away
// with it because no signal comes. Ours do come.
//
// A stack that its own thread frees or unmaps is unregistered first, and one that another thread
// frees is not freed. Where a stack may go stale in any other way, or is tiny, our signals
// keep off signal stacks for good.
#pragma once

#include <csignal>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::interpose {

// `call()` is sigaltstack, with these arguments.
long change_signal_stack(const stack_t* next, stack_t* before, FunctionRef<long()> call);

// Before the program may use AMX, whose registers make a signal frame larger.
void expect_tile_registers();

// Unregisters this thread's signal stack, if it lies in `memory`.
void give_up_signal_stack_in(Range memory);

// Before `memory` is unmapped, moved or made unwritable.
void endanger_signal_stacks_in(Range memory);

}  // namespace gleaner::interpose
