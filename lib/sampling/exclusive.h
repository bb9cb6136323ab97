// The one lock over everything in this folder, and the stack that its holder works on.
//
// Invariant [sampler-runs-through]: the holder takes no other lock, and no handler or stop can
// interrupt it. So it needs almost nothing of the program's stack, a handler cannot jump away with
// the lock, and anyone may wait for it at any time.
#pragma once

#include "lib/base/function_ref.h"
#include "lib/os/cpu.h"

namespace gleaner::sampling {

// Only run_exclusively() makes one.
struct Exclusive {
  cpu::FrameRegisters caller;  // Where the thread left its own stack.
};

// Returns false, having done nothing, if there is no memory or a sandbox forbids it.
bool run_exclusively(FunctionRef<void(const Exclusive&)> work);

// For the child of a fork. Returns whether a thread was cut off in its work.
bool release_after_fork();

}  // namespace gleaner::sampling
