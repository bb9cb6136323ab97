// Makes up for what the kernel writes to a page between our last look at it and its replacement.
// io_uring goes on writing while every thread is stopped. Only the collector uses it.
//
// A pipe can refer to pages without copying them. So the old pages are put in one before they are
// replaced, and afterwards show what they held at the very moment of the swap.
#pragma once

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::parking {

// Returns true if it has mapped the same bytes as those at `copy` over `pages`.
using Swap = FunctionRef<bool(Range pages, const char* copy)>;

// Runs `swap` on `pages`, piece by piece, but on none for which it could not make up.
void swap_keeping_late_writes(Range pages, const char* copy, Swap swap);

}  // namespace gleaner::parking
