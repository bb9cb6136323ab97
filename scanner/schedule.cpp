#include "scanner/schedule.h"

#include <optional>
#include <utility>

#include "lib/heap/quarantine.h"
#include "lib/heap/scavenger.h"
#include "lib/heap/span_pool.h"
#include "lib/os/file.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"
#include "scanner/cycle.h"
#include "scanner/errands.h"
#include "scanner/ledger.h"
#include "scanner/live/requests.h"
#include "scanner/pacer.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/world/stopped_world.h"
#include "scanner/world/threads.h"

namespace gleaner::scanner {
namespace {

// These outlast a thread, and pass to a forked child.
constinit Baseline baseline;
constinit Nanos last_cycle_end = 0;
constinit Nanos period_began = 0;  // The last cycle for leaks ended.
constinit Nanos rest = 0;          // Before the next cycle that nobody has asked for.

constexpr int kHopeless = 4;  // Cancelled cycles in a row.

class Schedule {
 public:
  explicit Schedule(const Config& config) : config_(config) {}

  void run() {
    Nanos next_tick = os::now() + kTick;
    while (!mailbox.retiring) {
      const std::uint32_t rung = mailbox.doorbell;
      run_errand();
      live::send_wanted_report();
      if (os::now() >= next_tick) {
        if (!tick()) return;
        next_tick = os::now() + kTick;
      }
      replan();
      if (cancelled_in_a_row_ >= kHopeless) relieve_quarantine();
      const std::size_t usage = heap::usage();
      const Nanos due = mailbox.rests > 0 ? kForever : next_cycle_time(usage);
      if (os::now() >= due) {
        run_due_cycles();
        continue;
      }
      // A cancelled cycle is tried again by the clock, not by growth.
      heap::policy.attention.set(usage < pace_.trigger ? pace_.trigger : SIZE_MAX);
      if (!mailbox.retiring)
        os::wait_while(mailbox.doorbell, rung, std::min(due, next_tick) - os::now());
    }
  }

 private:
  // Returns false if the program's last thread has gone without ending the process.
  bool tick() {
    heap::scavenge();
    lower_baseline(heap::usage());
    if (!config_.memory_limit) follow_cgroup();
    return world::program_is_alive();
  }

  // Operators change the limit of a running service.
  void follow_cgroup() {
    const std::optional<std::size_t> limit = os::cgroup_memory_limit();
    if (limit == memory_limit_) return;
    // After chroot the limit is only out of sight.
    const auto is_there = [](const char* path) { return os::OpenFile(path).is_open(); };
    if (!limit && !(is_there("/proc/self/cgroup") && is_there("/sys/fs/cgroup"))) return;
    memory_limit_ = limit;
    least_hold_back_ = heap::usage();  // As when the level is first set.
  }

  // Growth is measured from the lowest point.
  static void lower_baseline(std::size_t usage) {
    baseline.usage = std::min(baseline.usage, usage);
    baseline.live = std::min(baseline.live, baseline.usage);
  }

  void replan() {
    const bool held_back = pace_.hold_back != SIZE_MAX;
    pace_ = plan_pace(config_, baseline, memory_limit_);
    // A program that is far over the level when it is first set would be brought to a halt.
    if (!held_back) least_hold_back_ = heap::usage();
    pace_.hold_back = std::max(pace_.hold_back, least_hold_back_);
    mailbox.hold_back_level.set(pace_.hold_back);
    mailbox.headroom.set(pace_.headroom);
    heap::policy.quarantine_budget.set(pace_.quarantine);
    note_goal(pace_.trigger);
  }

  [[nodiscard]] bool quarantine_is_full() const {
    return heap::counters.quarantined_bytes.get() >= pace_.quarantine;
  }

  // As if the quarantine were full.
  [[nodiscard]] std::size_t usage_as_paced() const {
    return heap::usage_outside_quarantine() + (config_.quarantine ? pace_.quarantine : 0);
  }

  [[nodiscard]] Nanos next_cycle_time(std::size_t usage) const {
    if (mailbox.cycles_asked != mailbox.cycles_served) return 0;
    if (config_.stress || usage >= pace_.trigger || quarantine_is_full())
      return last_cycle_end + rest;
    if (config_.period == kForever) return kForever;
    // Growth rings no bell short of the trigger, so a short period needs a look of its own.
    if (usage < pace_.grown) return os::now() + config_.period;
    return std::max(period_began + config_.period, last_cycle_end + rest);
  }

  [[nodiscard]] std::string_view trigger(Purpose purpose, bool forced) const {
    if (forced) return "forced";
    if (config_.stress) return "stress";
    if (purpose == Purpose::kQuarantine) return "quarantine";
    if (usage_as_paced() < pace_.trigger) return "period";
    return pace_.trigger < plan_pace(config_, baseline, {}).trigger ? "memory_limit" : "growth";
  }

  [[nodiscard]] Mode safe_mode() const {
    static constinit bool distrusted = false;
    if (config_.mode == Mode::kReclaim && !distrusted &&
        heap::counters.reclaimed_then_freed.get() > 0) {
      distrusted = true;
      os::warn(Text() << "the program freed a block that had been reclaimed, so it hides pointers; "
                         "parking leaks from now on");
    }
    return distrusted ? Mode::kPark : config_.mode;
  }

  [[nodiscard]] bool leaks_are_due() const {
    const bool overdue = os::now() - period_began >= config_.period;
    return usage_as_paced() >= (overdue ? pace_.grown : pace_.trigger);
  }

  void run_due_cycles() {
    const std::uint64_t asked = mailbox.cycles_asked;
    const bool forced = asked != mailbox.cycles_served;
    const bool both = forced || config_.stress;
    const bool is_off = config_.mode == Mode::kOff;
    const bool for_quarantine = config_.quarantine && (both || is_off || quarantine_is_full());
    const bool for_leaks = !is_off && (both || !for_quarantine || leaks_are_due());
    if (for_quarantine) cycle(Purpose::kQuarantine, forced);
    if (for_leaks && !mailbox.give_up) cycle(Purpose::kLeaks, forced);
    // Once for both, or the first one's success would leave the second open to cancelling again.
    mailbox.last_cycle_gave_up.set(mailbox.give_up);
    if (!mailbox.give_up) mailbox.cycles_served = asked;
    wake_waiters();
  }

  static void wake_waiters() { os::advance(mailbox.progress); }

  void cycle(Purpose purpose, bool forced) {
    const auto expect_to_remove = [&] {
      baseline.leaking = can_remove_;
      replan();
      heap::policy.attention.set(pace_.hold_back);
    };
    const auto on_progress = [] { wake_waiters(); };
    const auto is_holding_back = [&] { return heap::usage() >= pace_.hold_back; };
    const CycleStart start{trigger(purpose, forced)};
    baseline.expects_garbage = cancelled_in_a_row_ == 0 &&
                               (heap::counters.quarantined_bytes.get() >= pace_.quarantine / 8 ||
                                (config_.mode == Mode::kReclaim && can_remove_));
    replan();
    mailbox.in_cycle.set(true);
    heap::policy.attention.set(pace_.hold_back);
    const bool knows_live = purpose == Purpose::kLeaks && baseline.live != 0;
    const CycleRequest request{
        .config = config_,
        .purpose = purpose,
        .mode = safe_mode(),
        .number = next_cycle_number(),
        .expected_bytes =
            baseline.roots + (knows_live ? baseline.live : heap::usage_outside_quarantine()),
        // Leaks too few for a survey to care about may hold any amount in quarantine.
        .expects_leaks = found_leaks_ || config_.quarantine,
        .forced = forced,
        .give_up = mailbox.give_up,
        .on_leak_found = expect_to_remove,
        .on_progress = on_progress,
        .is_holding_back = is_holding_back,
        .processors = processors_};
    const CycleOutcome outcome = run_cycle(request);
    mailbox.in_cycle.set(false);
    learn_from(purpose, outcome);
    least_hold_back_ = outcome.record.survey_only ? heap::usage() : 0;
    replan();
    enter_in_ledger(request, outcome, start);
    wake_waiters();
  }

  void learn_from(Purpose purpose, const CycleOutcome& outcome) {
    last_cycle_end = os::now();
    const bool sets_baseline = purpose == Purpose::kLeaks || config_.mode == Mode::kOff;
    if (sets_baseline) period_began = last_cycle_end;
    if (!outcome.cancelled.empty()) {
      const Nanos longest = config_.stress ? 50 * kMillisecond : 10 * kSecond;
      if (!mailbox.give_up) {
        rest = std::clamp(rest * 2, kMillisecond, longest);
        ++cancelled_in_a_row_;
      }
      baseline.leaking = baseline.expects_garbage = false;
      return;
    }
    // The program runs for at least as long as it was stopped, even with cycles back to back.
    rest = config_.stress ? outcome.stop_time : 0;
    cancelled_in_a_row_ = 0;
    const CycleRecord& record = outcome.record;
    const std::size_t peak = heap::usage() + outcome.removed + outcome.released;
    const std::size_t runway = minus_or_zero(peak, record.heap_at_start);
    baseline.roots = record.stacks + record.globals;
    if (purpose == Purpose::kLeaks) return learn_of_leaks(outcome, runway);
    baseline.freed_meanwhile = std::min(runway, outcome.released);
    if (sets_baseline) baseline.usage = baseline.live = record.live;
    // What those leaks held has left only now.
    if (std::exchange(removed_leaks_, false)) lower_baseline(record.live);
  }

  void learn_of_leaks(const CycleOutcome& outcome, std::size_t runway) {
    const CycleRecord& record = outcome.record;
    found_leaks_ = is_worth_confirming(config_, record.leaked, record.live);
    removed_leaks_ = outcome.removed > 0;
    if (!record.survey_only) can_remove_ = outcome.can_remove;
    baseline.usage = minus_or_zero(outcome.usage_marked, outcome.removed);
    baseline.live = record.live;
    baseline.runway = runway;
    baseline.parks = can_remove_ && found_leaks_ && config_.mode == Mode::kPark;
    baseline.leaking = can_remove_ && outcome.removed > pace_.headroom / 8;
  }

  const Config& config_;
  std::optional<std::size_t> memory_limit_ =
      config_.memory_limit ? config_.memory_limit : os::cgroup_memory_limit();
  std::size_t processors_ = os::usable_processors();
  bool can_remove_ = config_.mode == Mode::kPark || config_.mode == Mode::kReclaim;
  int cancelled_in_a_row_ = 0;
  bool found_leaks_ = false;
  bool removed_leaks_ = false;  // Since the last cycle for the quarantine.
  std::size_t least_hold_back_ = 0;
  Pace pace_{.hold_back = SIZE_MAX};
};

}  // namespace

void follow_schedule(const Config& config) {
  if (period_began == 0) period_began = os::now();
  heap::page_heap.expect_idle_releases();
  Schedule(config).run();
}

Pace pace_without_collector(const Config& config) {
  return plan_pace(config, baseline, config.memory_limit);
}

void hold_back(std::size_t bytes) {
  const Pace pace{.hold_back = mailbox.hold_back_level.get(), .headroom = mailbox.headroom.get()};
  const Nanos length = time_to_hold_back(pace, heap::usage(), bytes);
  if (length == 0) return;
  const Nanos start = os::now();
  for (Nanos left = length; left > 0; left = start + length - os::now()) {
    const std::uint32_t seen = mailbox.progress;
    if (heap::usage() < mailbox.hold_back_level.get()) break;
    os::wait_while(mailbox.progress, seen, left);
  }
  count_time_held_back(os::now() - start);
}

}  // namespace gleaner::scanner
