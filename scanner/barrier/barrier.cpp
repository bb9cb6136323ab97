#include "scanner/barrier/barrier.h"

#include <utility>

#include "lib/heap/page_heap.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/barrier/protection.h"
#include "scanner/barrier/uffd.h"
#include "scanner/world/process_files.h"
#include "scanner/world/signal_actions.h"

namespace gleaner::barrier {

// Every page is dirty, always.
constinit const Barrier kNone{
    .name = "none",
    .begin = [](bool) { return true; },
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
  if (!world::signal_stacks_are_trusted()) return kNone;
  // Only writable pages count towards that limit. The program could take the place of those that
  // are protected, and the kernel would then refuse to make them writable again.
  if (os::data_is_limited()) return kNone;
  // A debugger would stop at every trap.
  const os::OpenFile status("self/status", O_RDONLY, world::process_files.proc);
  if (status.number_after("TracerPid:").value_or(0) != 0) return kNone;
  const Barrier& chosen = calls_can_be_trapped() ? kMprotect : kNone;
  static constinit bool warned = false;
  const bool refused =
      wanted == BarrierKind::kUffd || (wanted == BarrierKind::kMprotect && &chosen != &kMprotect);
  if (refused && !std::exchange(warned, true)) {
    os::warn(
        Text()
        << "GLEANER_BARRIER: the one asked for does not work here ("
        << (wanted == BarrierKind::kUffd
                ? why_uffd_fails()
                : "it needs Syscall User Dispatch, of Linux 5.11 on x86-64, allowed and unused")
        << "); using " << chosen.name);
  }
  return chosen;
}

const Barrier& foresee(BarrierKind wanted) {
  // An earlier collector's descriptors have gone with it.
  forget_uffd();
  world::process_files = {};
  const Barrier& chosen = world::process_files.open() ? choose(wanted) : kNone;
  close_uffd();
  world::process_files.close();
  return chosen;
}

void forget() {
  forget_uffd();
  unscanned.clear();
}

}  // namespace gleaner::barrier
