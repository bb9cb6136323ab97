#include "scanner/marking.h"

#include "lib/heap/quarantine.h"
#include "scanner/leaks/report.h"
#include "scanner/mark/exactness.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/large_roots.h"
#include "scanner/stress.h"

namespace gleaner::scanner {
namespace {

using barrier::unscanned;

// After a few failures of the barrier the cycle insists, and after more it does without one. A call
// made with every signal blocked, as to start a process, cannot be made to wait.
constexpr int kAttemptsBeforeInsisting = 2;
constexpr int kMostSpoiledAttempts = 8;

constinit bool was_costly = false;

// Bytes that are scanned in a nanosecond, at best: see the benchmark `data`. A stop that runs out
// of time lowers what is tried, and that then creeps back.
constexpr std::size_t kScanSpeed = 6;
constinit std::size_t most_for_one_stop = os::kMaxHeapBytes;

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
  // Spans that hold only garbage have to be looked at too, at a byte of state for each slot.
  const std::size_t bytes = expected_bytes + heap::page_heap.active_bytes() / 32;
  most_for_one_stop = std::min(most_for_one_stop + most_for_one_stop / 64, os::kMaxHeapBytes);
  const auto fits = [&](std::size_t size) {
    return size < most_for_one_stop &&
           size / kScanSpeed < static_cast<std::size_t>(request_.config.pause);
  };
  if (!fits(bytes) || (request_.config.stress && !stress::tries_one_stop(request_.number)))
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

// Once a round has gone without, no later one may: see [whitened-after-clean].
bool Marking::whiten_new_blocks() {
  const std::size_t growth = minus_or_zero(heap::usage(), usage_at_whitening_);
  // It reads the state of every slot, which is about a 64th of the heap.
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

// A quarter of the CPUs, and all of them while the program waits.
std::size_t Marking::threads_wanted() const {
  if (request_.config.stress) return stress::marks_in_parallel(request_.number) ? 2 : 1;
  const bool waits = request_.forced || world_is_stopped_ || request_.is_holding_back();
  return waits ? request_.processors : request_.processors / 4;
}

// Scans the unscanned pages, then all that is grey.
Marking::Result Marking::trace(Nanos deadline) {
  // Starting and ending a thread takes about as long as a tenth of this.
  const std::size_t alone = request_.config.stress ? 256 * kKiB : 4 * kMiB;
  const auto wanted = [&] { return threads_wanted(); };
  // A thread that has been held back for a moment must not then wait for a helper's time slice.
  const Marker::Help help{wanted, alone, !request_.forced && !world_is_stopped_};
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
