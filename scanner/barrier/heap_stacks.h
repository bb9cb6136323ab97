// Blocks that may be the stacks of coroutines.
//
// The kernel drops a signal whose frame it cannot write, so no such block may be protected, even
// while nobody runs on it. A program makes its stacks alike: once one is seen, every block of its
// size is taken for one.
#pragma once

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::barrier {

// For any thread, in a handler too. Returns true if the size of the block around `inside` is new.
bool note_heap_stack(Address inside);

// Visits whole spans. It takes no lock.
void for_each_possible_stack(FunctionRef<void(Range)> visit);

}  // namespace gleaner::barrier
