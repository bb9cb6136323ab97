// Tells the operator of the program's misuse of the heap: in the log, with a call stack, and in the
// report.
#pragma once

#include "lib/config/config.h"
#include "lib/heap/hooks.h"
#include "lib/sampling/misuse.h"

namespace gleaner::scanner {

// For the heap's hook.
void report_bad_free(const Config& config, heap::BadFree kind, Address address, std::size_t size);

// For the collector. `freed_at` is held by the caller.
void report_write_after_free(Range block, sampling::StackId freed_at);

}  // namespace gleaner::scanner
