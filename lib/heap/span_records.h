// The memory that describes spans: a Span, its states and, under quarantine, a bit for each slot.
// A record serves one class for good, see [type-stable-spans], but its pages are released when it
// has long been unused. It then reads as an unused span of no class.
#pragma once

#include "lib/heap/span.h"

namespace gleaner::heap {

// Both need the class's lock. The first returns null if memory is exhausted.
Span* take_record(SizeClass size_class);
void give_record(Span& span);

// For the collector, with no lock held.
void release_unused_records();

}  // namespace gleaner::heap
