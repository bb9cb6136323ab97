// The `mprotect` barrier. A write by the program faults, and the handler makes the page writable.
// A write by the kernel would fail instead, so while any page is protected every system call traps
// first, by Syscall User Dispatch, and its buffers are made writable before it runs.
#pragma once

#include "lib/os/signals.h"

namespace gleaner::barrier {

// Needs Linux 5.11, and a program that does not use the mechanism itself.
bool calls_can_be_trapped();
void forbid_call_traps();

// Threads disarm by themselves at their next system call. This is for when that would be too late.
void disarm_all_threads();

// The SIGSEGV handler's first look, for every barrier: it also guards the collector's reads.
bool look_at_fault(siginfo_t& info, cpu::Context context);

}  // namespace gleaner::barrier
