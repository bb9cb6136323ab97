// Marking's other half: the rounds and stops that end a mark, within the pause target.
#include <utility>

#include "lib/heap/large_block.h"
#include "scanner/mark/verifier.h"
#include "scanner/marking.h"
#include "scanner/roots/large_roots.h"

namespace gleaner::scanner {
namespace {

using barrier::unscanned;

// From the first the program is slowed, and after this many the remark takes as long as it needs.
constexpr int kMostSetbacks = 8;
constexpr int kMostFailedStops = 3;

// A thread takes half of this to wake.
constexpr Nanos kShortestSlice = 100 * kMicrosecond;

// What the roots took in the last pause, which the dirty pages must leave room for.
constinit Nanos root_time = 0;

std::size_t count_unscanned_pages() {
  std::size_t bytes = 0;
  heap::page_heap.for_each_active_run([&](Range active) {
    unscanned.for_each_member(active, [&](Range run) { bytes += run.size(); });
  });
  return bytes / kPageSize;
}

}  // namespace

Marking::Result Marking::converge(const Barrier& barrier) {
  setbacks_ = 0;
  Result result = clean(barrier);
  for (std::size_t before = SIZE_MAX / 4; result == Result::kDone;) {
    result = remark(barrier, setbacks_ >= kMostSetbacks || &barrier == &barrier::kNone);
    if (result != Result::kOutOfTime) return result;
    if (record_.dirty_pages * 4 >= std::exchange(before, record_.dirty_pages) * 3) ++setbacks_;
    result = barrier.listing_cleans ? catch_up(barrier) : clean(barrier);
  }
  return result;
}

// After a remark that has cleaned more pages than it could scan.
Marking::Result Marking::catch_up(const Barrier& barrier) {
  const Nanos resumed = os::now();
  roots::clean_large_roots(barrier.watch_root);
  roots::scan_cleaned_roots([&](Range root) { marker_.scan(root); });
  const Result result = trace_beside_program();
  // Stops that follow at once are one long stop to the program. A sleep would take far too long.
  while (os::now() - resumed < kShortestSlice) cpu::spin_hint();
  return result;
}

Marking::Result Marking::clean(const Barrier& barrier) {
  // Another round would cost more than these take in the stop.
  constexpr std::size_t kFewPages = 32;
  for (std::size_t before = SIZE_MAX / 4;;) {
    const Nanos round_began = os::now();
    if (!barrier.clean()) return Result::kSpoiled;
    if (surveyed_) roots::clean_large_roots(barrier.watch_root);
    if (!whiten_new_blocks()) return Result::kCancelled;
    const std::size_t pages = count_unscanned_pages() +
                              roots::scan_cleaned_roots([&](Range root) { marker_.scan(root); });
    if (!surveyed_) {
      if (!survey()) return Result::kCancelled;
      continue;
    }
    const Nanos start = os::now();
    const Result traced = trace_beside_program();
    // A page takes about as long to scan as the fault that dirties it.
    const bool was_brief = os::now() - round_began < request_.config.pause / 2;
    if (traced != Result::kDone || pages <= kFewPages || was_brief) return traced;
    if (pages * 3 > std::exchange(before, pages) * 2) {
      // A remark would take about as long as this round did. One that cleans is of use anyway.
      const Nanos bearable = request_.config.pause * (barrier.listing_cleans ? 8 : 1);
      if (os::now() - start <= bearable || setbacks_ >= kMostSetbacks) return traced;
      ++setbacks_;
    }
  }
}

// A program that dirties pages as fast as we clean them runs only in slices, which are shorter
// after each setback.
Marking::Result Marking::trace_beside_program() {
  if (setbacks_ == 0) return trace(kForever);
  const Nanos target = request_.config.pause;
  const Nanos slice = std::max(target >> setbacks_, kShortestSlice);
  for (;;) {
    if (const Result result = trace(os::now() + slice); result != Result::kOutOfTime) return result;
    const world::StoppedWorld stopped;
    if (!stopped.failure().empty()) return trace(kForever);
    const Result result = trace(std::max(stopped.began() + target * 3 / 4, os::now() + target / 4));
    if (result != Result::kOutOfTime) return result;
  }
}

Marking::Result Marking::remark(const Barrier& barrier, bool may_overrun) {
  may_whiten_ = false;
  bool tracked = true;
  // Gathering many threads takes long enough for the others to dirty too much.
  const auto one_more_round = [&] {
    tracked = barrier.clean();
    trace(os::now() + 2 * request_.config.pause);
  };
  const world::StoppedWorld stopped(nullptr, one_more_round);
  if (!outcome_.cancelled.empty()) return Result::kCancelled;
  if (!tracked) return Result::kSpoiled;
  world_is_stopped_ = true;
  const Result result = finish_in(stopped, barrier, may_overrun);
  world_is_stopped_ = false;
  return result;
}

Marking::Result Marking::finish_in(const world::StoppedWorld& stopped, const Barrier& barrier,
                                   bool may_overrun) {
  if (!stopped.failure().empty()) {
    if (++failed_stops_ < kMostFailedStops) return Result::kOutOfTime;
    cancel(stopped.failure());
    return Result::kCancelled;
  }
  if (!barrier.list_dirty(stopped) || !unscanned.add(heap::pages_being_moved()))
    return Result::kSpoiled;
  record_.dirty_pages = count_unscanned_pages();

  // Where stopping, listing and the roots alone overrun the target, trying again would not help.
  // An eighth is kept for the step in progress, and for letting the threads go.
  const Nanos target = request_.config.pause;
  // A listing that has cleaned is not wasted, however little follows it.
  const Nanos time_at_stake = barrier.listing_cleans ? 0 : os::now() - stopped.began();
  const auto deadline = [&](Nanos reserved) {
    if (may_overrun) return kForever;
    return std::max(stopped.began() + target * 7 / 8 - reserved,
                    os::now() + std::max({target / 4, root_time, time_at_stake}));
  };
  if (const Result traced = trace(deadline(root_time)); traced != Result::kDone) return traced;
  const Nanos before_roots = os::now();
  const roots::RootScan roots =
      roots::rescan_roots(stopped, [&](Range root) { marker_.scan(root); });
  root_time = os::now() - before_roots;
  if (const Result traced = trace(deadline(0)); traced != Result::kDone) return traced;

  if (!accept(roots)) return Result::kCancelled;
  if (request_.config.verify && read_everything_) {
    abort_on_missed_block(table_, [&](roots::Scan scan) { roots::scan_all_roots(stopped, scan); });
  }
  return Result::kDone;
}

bool Marking::accept(const roots::RootScan& roots) {
  if (!roots.listed) return cancel("the mappings cannot be listed");
  // Parking a block that is in use after all loses nothing.
  read_everything_ = roots.whole && marker_.read_everything();
  return read_everything_ || request_.mode == Mode::kPark ||
         cancel("memory that may hold pointers cannot be read");
}

}  // namespace gleaner::scanner
