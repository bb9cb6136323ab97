// Reads the control blocks and events of aio as the kernel will, and keeps a context's holds in
// step. The caller has the context locked.
#pragma once

#include "scanner/roots/queues.h"

namespace gleaner::interpose {

// Empty if it is not laid out as we know it.
Range memory_of_context(Address context);
void release_completed_blocks(roots::Queue& context);
// Returns how many it could read.
long hold_control_blocks(roots::Queue& context, Address list, long count);
void release_control_blocks(roots::Queue& context, Address list, Range indices);

}  // namespace gleaner::interpose
