// How hard the mark must try to see every pointer.
#pragma once

namespace gleaner::scanner {

// True where something acts or reports on the mark alone. Parking loses nothing by a pointer that
// is missed. Set at start-up.
inline constinit bool mark_must_be_exact = false;

// Shared pages that are not in memory may take a disk's time in the stop, which only the modes that
// do not park are asked to pay. Set at start-up.
inline constinit bool reads_absent_shared_pages = false;

// True where a block that looks unreachable is reused: in `reclaim`, and under quarantine. Set at
// start-up.
inline constinit bool missed_pointer_does_harm = false;

}  // namespace gleaner::scanner
