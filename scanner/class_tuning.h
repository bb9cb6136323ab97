// Turns on, for each size class that needs it, the allocator's two costly aids to collection.
#pragma once

#include <array>

#include "lib/heap/size_class.h"

namespace gleaner::scanner {

using BytesByClass = std::array<std::size_t, heap::kClassCount>;

// A process pays for scrubbing only once it is collected. Each cycle renews this.
void scrub_growing_classes();

// Where the mark must be exact. Small blocks hold most stale pointers, and are cheap to zero.
void always_scrub_up_to(std::size_t bytes);

// Leaks that long-lived blocks pin in memory are kept apart from them, by call site.
void separate_stuck_classes(const BytesByClass& stuck, std::size_t live);

}  // namespace gleaner::scanner
