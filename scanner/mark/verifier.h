// The marker's plain twin, for tests: a second mark, with the world stopped and a scalar loop.
#pragma once

#include "scanner/mark/mark_table.h"
#include "scanner/roots/careful_reader.h"

namespace gleaner::scanner {

// Returns a block that can be reached from the roots and that `table` has left white, or 0.
// In a process that is out of memory, it checks only what it has room for.
// `scan_roots` passes each root to the function that it is given.
Address find_missed_block(const MarkTable& table, FunctionRef<void(roots::Scan)> scan_roots);

// For GLEANER_VERIFY: names such a block, and ends the process whatever its handlers are.
void abort_on_missed_block(const MarkTable& table, FunctionRef<void(roots::Scan)> scan_roots);

}  // namespace gleaner::scanner
