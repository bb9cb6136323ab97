#include "scanner/barrier/barrier.h"

#include <utility>

#include "lib/heap/page_heap.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/barrier/protection.h"
#include "scanner/barrier/uffd.h"

namespace gleaner::barrier {

// Every page is dirty, always.
constinit const Barrier kNone{
    .name = "none",
    .begin = [] { return true; },
    .clean = [] { return true; },
    .list_dirty =
        [](const world::StoppedWorld&) {
          bool added = true;
          heap::page_heap.for_each_active_run([&](Range run) { added &= unscanned.add(run); });
          return added;
        },
    .end = [] {},
};

const Barrier& choose(BarrierKind wanted) {
  if (wanted == BarrierKind::kNone) return kNone;
  if (wanted != BarrierKind::kMprotect && uffd_works()) return kUffd;
  const Barrier& chosen = calls_can_be_trapped() ? kMprotect : kNone;
  static constinit bool warned = false;
  const bool refused =
      wanted == BarrierKind::kUffd || (wanted == BarrierKind::kMprotect && &chosen != &kMprotect);
  if (refused && !std::exchange(warned, true)) {
    os::warn(Text() << "GLEANER_BARRIER: the one asked for does not work here; using "
                    << chosen.name);
  }
  return chosen;
}

void forget() {
  forget_uffd();
  unscanned.clear();
}

}  // namespace gleaner::barrier
