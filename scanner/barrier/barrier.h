// The write barrier: learns which pages of the heap are written while a mark goes on.
// Only the collector calls it.
//
// Invariant [clean-means-scanned]: a page leaves `unscanned` only to be scanned, after it was
// protected. So a page that is neither dirty nor in `unscanned` has not changed since its scan.
#pragma once

#include <string_view>

#include "lib/config/config.h"
#include "lib/heap/page_set.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::barrier {

// Pages to be scanned again. The barrier adds to it, and the marker takes from it.
inline constinit heap::PageSet unscanned;

// Each operation returns false if the barrier has lost track, after which only `end` may follow.
struct Barrier {
  std::string_view name;
  // From here on every page is dirty until it is cleaned.
  // With `insist`, a system call that would make it lose track waits until it has ended.
  bool (*begin)(bool insist);
  // Moves the dirty pages to `unscanned`, and watches them again.
  bool (*clean)();
  // Adds the dirty pages to `unscanned`.
  bool (*list_dirty)(const world::StoppedWorld&);
  void (*end)();
  // Adds memory outside the heap to what the kernel watches. Not every barrier can.
  bool (*watch_root)(Range) = nullptr;
  // Whether list_dirty does all that `clean` does. If not, the pages stay dirty.
  bool listing_cleans = false;
  // Roughly the time that the program's threads have lost to it since `begin`, where that can be
  // much.
  Nanos (*time_in_faults)() = [] { return Nanos{0}; };
};

extern const Barrier kMprotect;
extern const Barrier kUffd;
extern const Barrier kNone;

// The cheapest that works, or the one asked for. If that does not work, it says so once.
const Barrier& choose(BarrierKind wanted);

// What a collector would choose now. It is for a thread of the program's, while there is no
// collector, and leaves no descriptor open.
const Barrier& foresee(BarrierKind wanted);

// For a new collector.
void forget();

}  // namespace gleaner::barrier
