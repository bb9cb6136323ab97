#include "scanner/cycle.h"

#include "lib/heap/hooks.h"
#include "lib/os/log.h"
#include "scanner/barrier/barrier.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/class_tuning.h"
#include "scanner/marker.h"
#include "scanner/pacer.h"
#include "scanner/parking/comebacks.h"
#include "scanner/parking/parker.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/roots.h"
#include "scanner/sweeper.h"
#include "scanner/verifier.h"
#include "scanner/world/fault_guard.h"
#include "scanner/world/process_files.h"
#include "scanner/world/signal_actions.h"

namespace gleaner::scanner {
namespace {

using barrier::Barrier;
using barrier::unscanned;

// After this many failures of the barrier, the cycle does without one. After half, it insists.
constexpr int kMostSpoiledAttempts = 4;
// After this many remarks that ran out of time, the next takes as long as it needs.
constexpr int kMostShortRemarks = 8;
constexpr int kMostFailedStops = 3;

constexpr std::string_view kUnknownQueue =
    "io_uring or aio is used in a way that cannot be followed";

constinit MarkTable table;
// What the roots took in the last pause, which the dirty pages must leave room for.
constinit Nanos root_time = 0;

std::size_t count_unscanned_pages() {
  std::size_t bytes = 0;
  heap::page_heap.for_each_active_run([&](Range active) {
    unscanned.for_each_member(active, [&](Range run) { bytes += run.size(); });
  });
  return bytes / kPageSize;
}

class Cycle {
 public:
  explicit Cycle(const CycleRequest& request) : request_(request) {}

  CycleOutcome run() {
    const Nanos start = os::now();
    const bool surveyed = begin() && survey();
    const bool confirmed = surveyed && is_worth_going_on() && confirm();
    record_.remark_stops += account_for_stops();
    record_.concurrent = os::now() - start - record_.arming_stops - record_.remark_stops;
    record_.heap_at_end = heap::usage();
    record_.survey_only = !confirmed;
    if (confirmed) {
 dispose(); } else if (outcome_.cancelled.empty()) { learn_from(candidates_); }
    table.clear();
    return outcome_;
  }

 private:
  enum class Result { kDone, kOutOfTime, kSpoiled, kCancelled };

  bool begin() {
    record_.barrier = barrier::kNone.name;
    if (!world::process_files.open()) return cancel("/proc is not mounted");
    barrier_ = &barrier::choose(request_.config.barrier);
    record_.barrier = barrier_->name;
    world::claim_signal(SIGSEGV, barrier::look_at_fault);
    world::adopt_handlers();
    parking::welcome_comebacks(request_.number);
    if (!table.whiten_heap()) return cancel("there is no memory for the marks");
    record_.heap_at_start = outcome_.usage_at_start = heap::usage();
    return true;
  }

  bool survey() {
    const roots::RootScan roots = roots::survey_roots([&](Range root) { marker_.scan(root); });
    if (!roots.listed) return cancel("the mappings cannot be listed");
    record_.stacks = roots.stack_bytes;
    record_.globals = roots.other_bytes;
    return trace(kForever) == Result::kDone;
  }

  bool is_worth_going_on() {
    if (request_.forced || request_.config.stress) return true;
    if (!has_many_candidates()) return false;
    // A growing program hangs its old data from new blocks, which no pointer leads the mark into.
    heap::page_heap.for_each_active_run([](Range run) { unscanned.add(run); });
    marker_.rescan_only_new_blocks(true);
    const bool surveyed = survey();
    marker_.rescan_only_new_blocks(false);
    if (!surveyed || !has_many_candidates()) return false;
    request_.on_leak_found();
    return true;
  }

  bool has_many_candidates() {
    candidates_ = sweep(table, Disposal::kCountOnly);
    return is_worth_confirming(request_.config, candidates_.lost, candidates_.reached);
  }

  bool confirm() {
    // All black memory is about to be scanned again, so the survey need not have decoded.
    if (heap::policy.pads_everything() && !marker_.decode_pointers())
      return cancel("there is no memory for the marks");
    for (int attempt = 1;; ++attempt) {
      const roots::AsyncIo queues = roots::survey_queues();
      if (queues == roots::AsyncIo::kUnknown && request_.mode != Mode::kReport) {
        return cancel(kUnknownQueue);
      }
      if (queues != roots::AsyncIo::kQuiet && barrier_ == &barrier::kMprotect) {
        barrier_ = &barrier::kNone;
      }
      const Barrier& barrier = attempt <= kMostSpoiledAttempts ? *barrier_ : barrier::kNone;
      record_.barrier = barrier.name;
      const bool began = barrier.begin(attempt > kMostSpoiledAttempts / 2);
      record_.arming_stops += account_for_stops();
      const Result result = began ? converge(barrier) : Result::kSpoiled;
      record_.remark_stops += account_for_stops();
      barrier.end();
      if (result != Result::kSpoiled) return result == Result::kDone;
      if (&barrier == &barrier::kNone) return cancel("there is no memory for the marks");
    }
  }

  Result converge(const Barrier& barrier) {
    for (int remarks = 0;; ++remarks) {
      if (const Result cleaned = clean(barrier, remarks); cleaned != Result::kDone) return cleaned;
      const bool may_overrun = remarks >= kMostShortRemarks || &barrier == &barrier::kNone;
      const Result result = remark(barrier, may_overrun);
      if (result != Result::kOutOfTime) return result;
    }
  }

  Result clean(const Barrier& barrier, int failed_remarks) {
    constexpr std::size_t kFewPages = 32;
    for (std::size_t before = SIZE_MAX / 4;;) {
      if (!barrier.clean()) return Result::kSpoiled;
      const std::size_t pages = count_unscanned_pages();
      const Result traced =
          failed_remarks < 2 ? trace(kForever) : trace_with_brakes(failed_remarks);
      if (traced != Result::kDone) return traced;
      if (pages <= kFewPages || pages * 4 > before * 3) return Result::kDone;
      before = pages;
    }
  }

  // The program dirties pages as fast as we clean them. So it runs only in slices, which are
  // shorter after each remark that fails.
  Result trace_with_brakes(int failed_remarks) {
    const Nanos target = request_.config.pause;
    const Nanos slice = std::max(2 * target >> failed_remarks, 30 * kMicrosecond);
    for (;;) {
      if (const Result result = trace(os::now() + slice); result != Result::kOutOfTime)
        return result;
      const world::StoppedWorld stopped;
      if (!stopped.failure().empty()) return trace(kForever);
      const Result result =
          trace(std::max(stopped.began() + target * 3 / 4, os::now() + target / 4));
      if (result != Result::kOutOfTime) return result;
    }
  }

  Result remark(const Barrier& barrier, bool may_overrun) {
    const world::StoppedWorld stopped;
    if (!stopped.failure().empty()) {
      if (++failed_stops_ < kMostFailedStops) return Result::kOutOfTime;
      cancel(stopped.failure());
      return Result::kCancelled;
    }
    if (!barrier.list_dirty(stopped)) return Result::kSpoiled;
    record_.dirty_pages = count_unscanned_pages();

    // Where stopping and the roots alone overrun the target, trying again would not help.
    const Nanos target = request_.config.pause;
    const auto deadline = [&](Nanos reserved) {
      if (may_overrun) return kForever;
      return std::max(stopped.began() + target * 7 / 8 - reserved,
                      os::now() + std::max(target, root_time) / 4);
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

  // Scans the unscanned pages, then all that is grey.
  Result trace(Nanos deadline) {
    bool finished = false;
    const bool unharmed = world::runs_without_fault(
        [&] { finished = marker_.rescan(unscanned, deadline) && marker_.drain(deadline); });
    if (!unharmed) cancel("the program protected a block as it was being read");
    if (request_.give_up) cancel("the program needed the collector out of the way");
    if (!outcome_.cancelled.empty()) return Result::kCancelled;
    return finished ? Result::kDone : Result::kOutOfTime;
  }

  bool accept(const roots::RootScan& roots) {
    if (!roots.listed) return cancel("the mappings cannot be listed");
    if (roots.asynchronous_io && request_.mode != Mode::kReport) {
      return cancel(kUnknownQueue);
    }
    // Parking a block that is in use after all loses nothing.
    read_everything_ = roots.whole && marker_.read_everything();
    return read_everything_ || request_.mode == Mode::kPark ||
           cancel("memory that may hold pointers cannot be read");
  }

  void verify(const world::StoppedWorld& stopped) const {
    if (!read_everything_) return;
    const Address missed =
        find_missed_block(table, [&](roots::Scan scan) { roots::scan_all_roots(stopped, scan); });
    if (missed == 0) return;
    os::warn(Text() << "GLEANER_VERIFY: the mark missed the reachable block " << Hex{missed});
    const os::SignalAction fatal;
    os::swap_action(SIGABRT, &fatal, nullptr);
    os::change_mask(SIG_UNBLOCK, os::signal_bit(SIGABRT));
    os::call(SYS_tgkill, os::process_id(), os::thread_id(), SIGABRT);
  }

  void dispose() {
    const Nanos start = os::now();
    const Disposal reclaim =
        request_.config.poison ? Disposal::kPoisonAndReclaim : Disposal::kReclaim;
    const Tally tally =
        sweep(table, request_.mode == Mode::kReclaim ? reclaim : Disposal::kMarkLeaked);
    record_.leaked = tally.lost;
    learn_from(tally);
    if (request_.mode == Mode::kReclaim) {
      outcome_.removed = tally.lost;
      outcome_.can_remove = true;
    } else if (request_.mode == Mode::kPark) {
      const parking::Outcome parked =
          parking::park_leaks({request_.config, request_.number, request_.forced, request_.give_up,
                               request_.on_progress});
      separate_stuck_classes(parked.stuck, tally.reached);
      record_.parked = parked.parked;
      outcome_.removed = parked.removed;
      outcome_.can_remove = parked.disk_works;
      account_for_stops();
    }
    record_.sweep = os::now() - start;
  }

  void learn_from(const Tally& tally) {
    record_.live = tally.reached;
    scrub_small_classes();
    scrub_growing_classes(tally.reached_by_class);
  }

  // Returns the time that the stops since the last call took.
  Nanos account_for_stops() {
    const world::StopTimes times = world::take_stop_times();
    outcome_.stops += times.count;
    outcome_.stop_time += times.total;
    record_.longest_stop = std::max(record_.longest_stop, times.longest);
    record_.over_pause_target = record_.longest_stop > request_.config.pause;
    return times.total;
  }

  bool cancel(std::string_view why) {
    outcome_.cancelled = why;
    return false;
  }

  const CycleRequest& request_;
  CycleOutcome outcome_;
  CycleRecord& record_ = outcome_.record;
  Marker marker_{table, request_.give_up};
  const Barrier* barrier_ = &barrier::kNone;
  Tally candidates_;
  int failed_stops_ = 0;
  bool read_everything_ = false;
};

}  // namespace

CycleOutcome run_cycle(const CycleRequest& request) { return Cycle(request).run(); }

void forget_cycles() {
  world::process_files = {};
  world::forget_stops();
  barrier::forget();
  table.forget();
}

}  // namespace gleaner::scanner
