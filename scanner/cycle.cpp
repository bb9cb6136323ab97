#include "scanner/cycle.h"

#include "lib/heap/quarantine.h"
#include "lib/heap/settings.h"
#include "scanner/barrier/barrier.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/class_tuning.h"
#include "scanner/leaks/report.h"
#include "scanner/marking.h"
#include "scanner/pacer.h"
#include "scanner/parking/comebacks.h"
#include "scanner/parking/parker.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/roots/async_io.h"
#include "scanner/stress.h"
#include "scanner/sweeper.h"
#include "scanner/world/process_files.h"
#include "scanner/world/signal_actions.h"

namespace gleaner::scanner {
namespace {

constinit MarkTable table;

class Cycle {
 public:
  explicit Cycle(const CycleRequest& request) : request_(request) {}

  CycleOutcome run() {
    const Nanos start = os::now();
    const bool confirmed = begin() && survey() && marking_.confirm(*barrier_, expected_bytes_);
    record_.remark_stops += account_for_stops(outcome_);
    record_.concurrent = os::now() - start - record_.arming_stops - record_.remark_stops;
    record_.heap_at_end = heap::usage();
    record_.survey_only = !confirmed;
    if (confirmed) {
      const Nanos marked = os::now();
      seeks_leaks_ ? dispose() : release_quarantine();
      record_.sweep = os::now() - marked;
    } else if (outcome_.cancelled.empty()) {
      leaks::after_survey(table);
    }
    scrub_growing_classes();
    record_.over_pause_target = record_.longest_stop > request_.config.pause;
    table.clear();
    leaks::after_cycle(request_, outcome_, is_last_);
    return outcome_;
  }

 private:
  bool begin() {
    record_.barrier = barrier::kNone.name;
    if (!world::process_files.open()) return marking_.cancel("/proc is not mounted");
    barrier_ = &barrier::choose(request_.config.barrier);
    record_.barrier = barrier_->name;
    world::claim_signal(SIGSEGV, barrier::look_at_fault);
    world::adopt_handlers();
    heap::take_back_plain_pages();  // The listing finds any that are protected all the same.
    if (!roots::list_mappings()) return marking_.cancel("the mappings cannot be listed");
    if (seeks_leaks_) parking::welcome_comebacks(request_.number);
    const bool whitened = marking_.whiten_heap();
    record_.heap_at_start = heap::usage();
    return whitened;
  }

  // Returns whether the cycle goes on.
  bool survey() {
    if (is_last_ || !seeks_leaks_) return true;
    if (request_.config.stress) return !stress::surveys_first(request_.number) || marking_.survey();
    if (request_.forced) return true;
    if (request_.expects_leaks) return !barrier_was_costly() || marking_.survey();
    return marking_.survey() && is_worth_going_on();
  }

  bool is_worth_going_on() {
    // A table that moves as it is surveyed hides all that it holds, but hardly several times
    // running.
    constexpr int kSecondLooks = 4;
    for (int looks = 0; looks < kSecondLooks; ++looks) {
      if (!has_many_candidates()) return must_confirm_few();
      // Where garbage is expected, a program that makes it fast must not run away meanwhile.
      if (request_.mode == Mode::kReclaim) request_.on_leak_found();
      if (!marking_.survey_new_blocks()) return false;
    }
    if (!has_many_candidates()) return must_confirm_few();
    request_.on_leak_found();
    return true;
  }

  // A report may not call a block lost on the survey's word, nor keep quiet about a small leak.
  [[nodiscard]] bool must_confirm_few() const {
    return has_candidates_ && leaks::is_report_wanted();
  }

  bool has_many_candidates() {
    // Such a block often starts the cycle, and the survey cannot see registers.
    const std::size_t moving = heap::counters.moving_bytes.get();
    const Tally candidates = sweep(table, Disposal::kCountOnly);
    record_.live = candidates.reached;
    expected_bytes_ = candidates.reached + record_.stacks + record_.globals;
    has_candidates_ = candidates.lost > 0;
    const std::size_t lost = minus_or_zero(candidates.lost, moving);
    return is_worth_confirming(request_.config, lost, candidates.reached);
  }

  [[nodiscard]] Mode choose_mode() const {
    // At exit, removing leaks would gain nothing.
    if (is_last_) return Mode::kReport;
    const bool must_park = request_.mode == Mode::kReclaim && roots::queues_forbid_reclaiming();
    return must_park ? Mode::kPark : request_.mode;
  }

  void release_quarantine() {
    if (marking_.trace_from_parked_pages()) outcome_.released = sweep_quarantine(table);
    record_.live = heap::usage_outside_quarantine();
  }

  void dispose() {
    const Mode mode = choose_mode();
    const Disposal reclaim =
        request_.config.poison ? Disposal::kPoisonAndReclaim : Disposal::kReclaim;
    // A program that grows this fast is about to be held back for the sweep.
    const bool in_a_hurry = record_.heap_at_end > record_.heap_at_start / 8 * 9;
    leaks::before_sweep(table, mode, in_a_hurry);
    const Tally tally = sweep(table, mode == Mode::kReclaim ? reclaim : Disposal::kMarkLeaked);
    leaks::after_sweep(tally);
    record_.leaked = tally.lost;
    record_.live = tally.reached;
    if (heap::policy.quarantines) give_up_named_blocks(table);
    if (mode == Mode::kReclaim) {
      outcome_.removed = tally.lost;
      outcome_.can_remove = true;
    } else if (mode == Mode::kPark) {
      const parking::Outcome parked =
          parking::park_leaks({request_.config, request_.number, request_.forced, request_.give_up,
                               request_.on_progress});
      separate_stuck_classes(parked.stuck, tally.reached);
      record_.parked = parked.parked;
      outcome_.removed = parked.removed;
      outcome_.can_remove = parked.disk_works;
      account_for_stops(outcome_);
    }
  }

  const CycleRequest& request_;
  const bool seeks_leaks_ = request_.purpose == Purpose::kLeaks;
  // One for leaks follows any that is asked for, if the mode has them.
  const bool is_last_ = leaks::is_exiting() && (seeks_leaks_ || request_.mode == Mode::kOff);
  std::size_t expected_bytes_ = request_.expected_bytes;
  bool has_candidates_ = false;
  CycleOutcome outcome_;
  CycleRecord& record_ = outcome_.record;
  Marking marking_{request_, table, outcome_};
  const barrier::Barrier* barrier_ = &barrier::kNone;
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
