// Turns on, for each size class that needs it, the allocator's two costly aids to collection.
#pragma once

#include <array>

#include "lib/heap/size_class.h"

namespace gleaner::scanner {

using BytesByClass = std::array<std::size_t, heap::kClassCount>;

// Zeroing small recycled blocks is cheap, and they hold most stale pointers.
void scrub_small_classes();

// A chain of leaks held together by stale pointers looks like live data that keeps growing.
void scrub_growing_classes(const BytesByClass& reached);

// Leaks that long-lived blocks pin in memory are kept apart from them, by call site.
void separate_stuck_classes(const BytesByClass& stuck, std::size_t live);

}  // namespace gleaner::scanner
