// The collector's side of GLEANER_FREE=quarantine: which freed blocks may be reused. They are
// marked like any others, and one that is reached keeps what it points to.
//
// Invariant [leaks-hold-quarantine]: a leak that is not reclaimed may be in use after all, so its
// pointers count too. Those in memory are traced once the leaks are known. Those about to be parked
// name their targets, which are then never reused.
#pragma once

#include "scanner/mark/marker.h"

namespace gleaner::scanner {

// After the sweep: turns the leaks grey, and scans the parked pages that have been written to.
void shade_from_leaks(const MarkTable& table, Marker& marker);

// After those have been traced. Returns the bytes that it has freed.
std::size_t sweep_quarantine(const MarkTable& table);

// For leaked memory that is about to be parked.
void name_targets_of(Range memory);

// For when no cycle can run. Unless memory is to grow without end, protection has to give way.
void relieve_quarantine();

}  // namespace gleaner::scanner
