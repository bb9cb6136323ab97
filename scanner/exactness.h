// Whether the mark must see every pointer that it can, whatever that costs.
#pragma once

namespace gleaner::scanner {

// True in the modes that act or report on the mark alone. Parking loses nothing by a pointer that
// is missed. Set at start-up.
inline constinit bool mark_must_be_exact = false;

}  // namespace gleaner::scanner
