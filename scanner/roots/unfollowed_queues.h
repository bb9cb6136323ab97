// What /proc and their own memory tell of queues whose requests we do not see. It is too little to
// find the pointers that the kernel holds, but enough to park beside them. Only the collector uses
// it.
//
// The kernel reaches most buffers by their address, which parking keeps valid, and
// parking/late_writes.h makes up for a write that meets the swap. That leaves three dangers:
//
// - A registered buffer is pinned for good. The ring's fdinfo lists it.
// - Direct I/O pins its buffer while it lasts.
// - A request that is linked to a read may use the data before a late write has been made up for.
//
// Where either of the last two is possible, parking waits until only polls are in flight.
#pragma once

#include "lib/base/function_ref.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::roots {

// Beside the program, before the stops.
void study_open_files();

// Reports the memory that is pinned, and with one byte each the addresses in recent requests.
// Returns false if something else may be in danger.
[[nodiscard]] bool find_unfollowed_holds(const world::StoppedWorld& stopped, const MemoryMap& map,
                                         FunctionRef<void(Range)> hold);

}  // namespace gleaner::roots
