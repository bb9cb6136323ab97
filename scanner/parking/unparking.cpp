#include "scanner/parking/unparking.h"

#include <algorithm>

#include "lib/heap/blank_pages.h"
#include "lib/heap/page_set.h"
#include "lib/os/careful_read.h"
#include "scanner/barrier/call_effects.h"
#include "scanner/roots/async_io.h"
#include "scanner/world/process_files.h"

namespace gleaner::parking {
namespace {

// For one stop, which lasts about as long as the kernel takes to give this much back.
constexpr std::size_t kStepBytes = kMiB / 2;

constinit os::Region copy{kStepBytes};

// A stopped thread still uses the stack that its handler runs on.
bool holds_a_stack(const world::StoppedWorld& stopped, Range pages) {
  return std::ranges::any_of(stopped.threads(), [&](const world::StoppedThread& thread) {
    return barrier::writable_around(address_of(thread.frame)).overlaps(pages);
  });
}

void replace(const world::StoppedWorld&, Range pages) {
  if (os::copy_readable(pages, pointer_to(copy.start())) != pages.size()) return;
  // A failure may have unmapped them.
  if (!heap::make_plain(pages) && os::map_new(pages) != 0) return;
  heap::copy_onto_zeros(Range::sized(copy.start(), pages.size()), pages.start);
}

void unpark_step(Range pages) {
  // So that the stop does not wait for the disk.
  const iovec whole{pointer_to(pages.start), pages.size()};
  os::copy_pieces(world::process_files.collector, {&whole, 1}, pointer_to(copy.start()),
                  kStepBytes);

  const world::StoppedWorld stopped;
  if (!stopped.failure().empty() || holds_a_stack(stopped, pages)) return;
  const roots::HeldPages held(stopped, pages);
  if (!held.known() || held.expect_late_writes()) return;
  held.for_each_other_run(pages, [&](Range run) { replace(stopped, run); });
}

}  // namespace

void unpark(Range memory) {
  if (!copy.ensure(kStepBytes)) return;
  roots::prepare_to_judge_queues();
  heap::file_backed_pages.for_each_member(
      memory, [](Range run) { for_each_piece(run, kStepBytes, unpark_step); });
  copy.wipe();
}

}  // namespace gleaner::parking
