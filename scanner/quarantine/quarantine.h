// The collector's side of GLEANER_FREE=quarantine: which freed blocks may be reused. They are
// marked in cycles of their own, and one that is reached keeps what it points to.
//
// Invariant [leaks-hold-quarantine]: a leak that is not reclaimed may be in use after all, so its
// pointers count too. One in memory is scanned like any block. One that is about to be parked names
// its targets, which are then never reused.
#pragma once

#include "scanner/mark/marker.h"

namespace gleaner::scanner {

// Scans the parked pages that the program has written to since. No barrier watches those.
void scan_written_parked_pages(Marker& marker);

// After those have been traced. Returns the bytes that it has freed.
std::size_t sweep_quarantine(const MarkTable& table);

// For leaked memory that is about to be parked.
void name_targets_of(Range memory);

// After a mark for leaks: a freed block that only parked memory points to becomes a leak.
void give_up_named_blocks(const MarkTable& table);

// For when no cycle can run. Unless memory is to grow without end, protection has to give way.
void relieve_quarantine();

}  // namespace gleaner::scanner
