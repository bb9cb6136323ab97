#include "scanner/marking.h"

#include <utility>

#include "lib/heap/large_block.h"
#include "lib/heap/quarantine.h"
#include "lib/os/log.h"
#include "lib/os/signals.h"
#include "scanner/leaks/report.h"
#include "scanner/mark/exactness.h"
#include "scanner/mark/verifier.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/large_roots.h"

namespace gleaner::scanner {
namespace {

using barrier::unscanned;

// After a few failures of the barrier the cycle insists, and after more it does without one. A call
// made with every signal blocked, as to start a process, cannot be made to wait.
constexpr int kAttemptsBeforeInsisting = 2;
constexpr int kMostSpoiledAttempts = 8;
// After this many, the remark takes as long as it needs.
constexpr int kMostSetbacks = 8;
constexpr int kMostFailedStops = 3;

// What the roots took in the last pause, which the dirty pages must leave room for.
constinit Nanos root_time = 0;
constinit bool was_costly = false;

// Bytes that are scanned in a nanosecond, at best: see the benchmark `data`. A stop that runs out
// of time lowers what is tried, and that then creeps back.
constexpr std::size_t kScanSpeed = 6;
constinit std::size_t most_for_one_stop = os::kMaxHeapBytes;

// Stops that follow at once are one long stop to the program. A sleep would take far too long.
void let_program_run(Nanos since, Nanos length) {
  while (os::now() - since < std::min(length, kMillisecond / 8)) cpu::spin_hint();
}

std::size_t count_unscanned_pages() {
  std::size_t bytes = 0;
  heap::page_heap.for_each_active_run([&](Range active) {
    unscanned.for_each_member(active, [&](Range run) { bytes += run.size(); });
  });
  return bytes / kPageSize;
}

}  // namespace

bool Marking::whiten_heap() {
  return note_whitening(request_.purpose == Purpose::kQuarantine ? table_.whiten_quarantine()
                                                                 : leaks::whiten_heap(table_));
}

bool Marking::note_whitening(bool whole) {
  usage_at_whitening_ = heap::usage();
  outcome_.usage_marked = heap::usage_outside_quarantine();
  return whole || cancel("there is no memory for the marks");
}

bool Marking::survey() {
  if (whitenings_ == 0) marker_.aim(mark_must_be_exact);
  const roots::RootScan roots = roots::survey_roots([&](Range root) { marker_.scan(root); });
  surveyed_ = true;
  record_.stacks = roots.stack_bytes;
  record_.globals = roots.other_bytes;
  return trace(kForever) == Result::kDone;
}

bool Marking::survey_new_blocks() {
  heap::page_heap.for_each_active_run([](Range run) { unscanned.add(run); });
  if (!roots::list_mappings()) return cancel("the mappings cannot be listed");
  marker_.rescan_only_new_blocks(true);
  const bool surveyed = survey();
  marker_.rescan_only_new_blocks(false);
  return surveyed;
}

// A barrier costs the program a fault for each page that it writes, which for a small heap is more
// than the scan. What a stop that runs out of time has marked serves as a survey.
Marking::Result Marking::try_one_stop(std::size_t expected_bytes) {
  // Spans that hold only garbage have to be looked at too.
  const std::size_t bytes = expected_bytes + heap::page_heap.active_bytes() / 32;
  most_for_one_stop = std::min(most_for_one_stop + most_for_one_stop / 64, os::kMaxHeapBytes);
  const auto fits = [&](std::size_t size) {
    return size < most_for_one_stop &&
           size / kScanSpeed < static_cast<std::size_t>(request_.config.pause);
  };
  // Stress is there to try the barrier.
  if (!fits(bytes) || (request_.config.stress && request_.number % 7 != 0))
    return Result::kOutOfTime;
  roots::survey_queues();
  if (const Result cleaned = clean(barrier::kNone); cleaned != Result::kDone) return cleaned;
  if (!fits(record_.stacks + record_.globals)) return Result::kOutOfTime;
  const Result result = remark(barrier::kNone, false);
  record_.remark_stops += account_for_stops(outcome_);
  if (result == Result::kOutOfTime) most_for_one_stop = bytes / 4 * 3;
  return result;
}

bool Marking::confirm(const Barrier& preferred, std::size_t expected_bytes) {
  if (&preferred != &barrier::kNone) {
    const Result result = try_one_stop(expected_bytes);
    if (result == Result::kDone || result == Result::kCancelled) return result == Result::kDone;
  }
  for (int attempt = 1;; ++attempt) {
    const roots::AsyncIo queues = roots::survey_queues();
    const bool usable = attempt <= kMostSpoiledAttempts &&
                        (queues == roots::AsyncIo::kQuiet || &preferred != &barrier::kMprotect);
    const Barrier& barrier = usable ? preferred : barrier::kNone;
    record_.barrier = barrier.name;
    const bool insist = attempt > kAttemptsBeforeInsisting;
    // A call that is made to wait may hold the heap's locks, as fork does.
    may_whiten_ &= !insist;
    const Nanos start = os::now();
    const bool began = barrier.begin(insist);
    record_.arming_stops += account_for_stops(outcome_);
    const Result result = began ? converge(barrier) : Result::kSpoiled;
    record_.remark_stops += account_for_stops(outcome_);
    was_costly = barrier.time_in_faults() > (os::now() - start) / 4;
    barrier.end();
    roots::stop_watching_large_roots();
    if (result != Result::kSpoiled) return result == Result::kDone;
    if (&barrier == &barrier::kNone) return cancel("there is no memory for the marks");
  }
}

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
  let_program_run(resumed, request_.config.pause / 8);
  return result;
}

// Once a round has gone without, no later one may: see [whitened-after-clean].
bool Marking::whiten_new_blocks() {
  const std::size_t growth = heap::usage() - std::min(heap::usage(), usage_at_whitening_);
  const bool worth_it =
      request_.config.stress ? whitenings_ < 3 : growth > kMiB / 2 + usage_at_whitening_ / 64;
  // The first round may have roots to read anyway, and then it keeps the way open at little cost.
  const bool first = whitenings_ == 0;
  may_whiten_ = may_whiten_ && (worth_it || (first && !surveyed_));
  if (!may_whiten_) return true;
  ++whitenings_;
  if (!note_whitening(request_.purpose == Purpose::kQuarantine
                          ? table_.whiten_new_blocks()
                          : leaks::whiten_new_blocks(table_))) {
    return false;
  }
  marker_.aim(mark_must_be_exact);
  // The pause leaves out the roots that have not changed since their survey.
  if (first) surveyed_ = false;
  return true;
}

Marking::Result Marking::clean(const Barrier& barrier) {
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
  if (setbacks_ < 2) return trace(kForever);
  const Nanos target = request_.config.pause;
  // A thread takes half of this to wake.
  constexpr Nanos kShortestSlice = 100 * kMicrosecond;
  const Nanos slice = std::max(2 * target >> setbacks_, kShortestSlice);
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
  const Result result = remark(stopped, barrier, may_overrun);
  world_is_stopped_ = false;
  return result;
}

Marking::Result Marking::remark(const world::StoppedWorld& stopped, const Barrier& barrier,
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
  const Nanos target = request_.config.pause;
  const Nanos time_to_list = os::now() - stopped.began();
  const auto deadline = [&](Nanos reserved) {
    if (may_overrun) return kForever;
    return std::max(stopped.began() + target * 7 / 8 - reserved,
                    os::now() + std::max({target / 4, root_time, time_to_list}));
  };
  if (const Result traced = trace(deadline(root_time)); traced != Result::kDone) return traced;
  const Nanos before_roots = os::now();
  const roots::RootScan roots =
      roots::rescan_roots(stopped, [&](Range root) { marker_.scan(root); });
  root_time = os::now() - before_roots;
  if (const Result traced = trace(deadline(0)); traced != Result::kDone) return traced;

  if (!accept(roots)) return Result::kCancelled;
  if (request_.config.verify) verify(stopped);
  return Result::kDone;
}

// A quarter of the CPUs, and all of them while the program waits.
std::size_t Marking::threads_wanted() const {
  if (request_.config.stress) return request_.number % 8 < 2 ? 2 : 1;
  const bool waits = request_.forced || world_is_stopped_ || request_.is_holding_back();
  return waits ? request_.processors : request_.processors / 4;
}

// Scans the unscanned pages, then all that is grey.
Marking::Result Marking::trace(Nanos deadline) {
  // Starting and ending a thread takes about as long as a tenth of this.
  const std::size_t alone = request_.config.stress ? 256 * kKiB : 4 * kMiB;
  const auto wanted = [&] { return threads_wanted(); };
  const Marker::Help help{wanted, alone};
  const Marker::Result result =
      marker_.trace(unscanned, deadline, deadline == kForever ? &help : nullptr);
  record_.background_cpu = marker_.helpers_cpu();
  if (result == Marker::Result::kFaulted) {
    cancel("the program protected a block as it was being read");
  }
  if (request_.give_up) cancel("the program needed the collector out of the way");
  if (!outcome_.cancelled.empty()) return Result::kCancelled;
  return result == Marker::Result::kDone ? Result::kDone : Result::kOutOfTime;
}

bool Marking::trace_from_parked_pages() {
  scan_written_parked_pages(marker_);
  return marker_.trace(unscanned) == Marker::Result::kDone;
}

bool Marking::accept(const roots::RootScan& roots) {
  if (!roots.listed) return cancel("the mappings cannot be listed");
  // Parking a block that is in use after all loses nothing.
  read_everything_ = roots.whole && marker_.read_everything();
  return read_everything_ || request_.mode == Mode::kPark ||
         cancel("memory that may hold pointers cannot be read");
}

void Marking::verify(const world::StoppedWorld& stopped) const {
  if (!read_everything_) return;
  const Address missed =
      find_missed_block(table_, [&](roots::Scan scan) { roots::scan_all_roots(stopped, scan); });
  if (missed == 0) return;
  os::warn(Text() << "GLEANER_VERIFY: the mark missed the reachable block " << Hex{missed});
  const os::SignalAction fatal;
  os::swap_action(SIGABRT, &fatal, nullptr);
  os::change_mask(SIG_UNBLOCK, os::signal_bit(SIGABRT));
  os::call(SYS_tgkill, os::process_id(), os::thread_id(), SIGABRT);
}

bool Marking::cancel(std::string_view why) {
  outcome_.cancelled = why;
  return false;
}

bool barrier_was_costly() { return was_costly; }

Nanos account_for_stops(CycleOutcome& outcome) {
  const world::StopTimes times = world::take_stop_times();
  outcome.stops += times.count;
  outcome.stop_time += times.total;
  outcome.record.longest_stop = std::max(outcome.record.longest_stop, times.longest);
  return times.total;
}

}  // namespace gleaner::scanner
