// The collector reads the heap directly, and the program may protect a block at that very moment.
#pragma once

#include "lib/base/function_ref.h"
#include "lib/os/signals.h"

namespace gleaner::world {

// Returns false if `work` was cut off by a fault. It must hold no lock and stop no thread.
[[nodiscard]] bool runs_without_fault(FunctionRef<void()> work);

// For the SIGSEGV handler. Returns false on a thread of the program's, and does not return for a
// fault in guarded work.
bool absorb_collector_fault(siginfo_t& info, cpu::Context context);

}  // namespace gleaner::world
