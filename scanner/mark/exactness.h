// How hard the mark must try to see every pointer.
#pragma once

namespace gleaner::scanner {

// True in the modes that act or report on the mark alone. Parking loses nothing by a pointer that
// is missed. Set at start-up.
inline constinit bool mark_must_be_exact = false;

// True where a block that looks unreachable is reused: in `reclaim`, and under quarantine. Set at
// start-up.
inline constinit bool missed_pointer_does_harm = false;

}  // namespace gleaner::scanner
