// Learns whether the program fills its large blocks. Huge pages make the first touch of such a
// block several times cheaper, and would bloat one that is used sparsely, like a coroutine's stack.
#pragma once

#include "lib/base/function_ref.h"
#include "lib/heap/page_heap.h"

namespace gleaner::heap {

// Returns what `create` does: the address of a new block of `bytes`, or 0.
Address with_learnt_density(std::size_t bytes, FunctionRef<Address(Density)> create);

}  // namespace gleaner::heap
