#include "scanner/schedule.h"

#include <optional>

#include "lib/heap/scavenger.h"
#include "lib/heap/span_pool.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/cycle.h"
#include "scanner/ledger.h"
#include "scanner/live/requests.h"
#include "scanner/live/server.h"
#include "scanner/pacer.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::scanner {
namespace {

// These outlast a thread, and pass to a forked child.
constinit Baseline baseline;
constinit Nanos last_cycle_end = 0;
constinit Nanos rest = 0;  // Before the next cycle that nobody has asked for.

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
        cycle();
        continue;
      }
      // A cancelled cycle is tried again by the clock, not by growth.
      heap::policy.attention.set(usage < pace_.trigger ? pace_.trigger : SIZE_MAX);
      if (!mailbox.retiring)
        os::wait_while(mailbox.doorbell, rung, std::min(due, next_tick) - os::now());
    }
  }

 private:
  static void run_errand() {
    Errand* call = mailbox.errand;
    if (call == nullptr) return;
    if (mailbox.rests > 0) barrier::disarm_all_threads();
    const auto make_call = [] {
      const Errand& asked = *mailbox.errand;
      const auto [first, second, third, fourth, fifth] = asked.arguments;
      return os::call(asked.number, first, second, third, fourth, fifth);
    };
    call->result = make_call();
    if (call->result >= 0) call->result = os::call_on_log_relay(make_call);
    if (call->result >= 0) call->result = live::call_on_server(make_call);
    mailbox.give_up = false;
    mailbox.errand = nullptr;
    os::advance(mailbox.progress);
  }

  // Returns false if the program's last thread has gone without ending the process.
  bool tick() {
    heap::scavenge();
    // Growth is measured from the lowest point.
    baseline.usage = std::min(baseline.usage, heap::usage());
    baseline.live = std::min(baseline.live, baseline.usage);
    return world::program_is_alive();
  }

  void replan() {
    pace_ = plan_pace(config_, baseline, memory_limit_);
    mailbox.hold_back_level.set(pace_.hold_back);
    mailbox.headroom.set(pace_.headroom);
    heap::policy.quarantine_budget.set(pace_.quarantine);
    note_goal(pace_.trigger);
  }

  [[nodiscard]] bool quarantine_is_full() const {
    return heap::counters.quarantined_bytes.get() >= pace_.quarantine;
  }

  [[nodiscard]] Nanos next_cycle_time(std::size_t usage) const {
    if (mailbox.cycles_asked != mailbox.cycles_served) return 0;
    if (config_.stress || usage >= pace_.trigger || quarantine_is_full())
      return last_cycle_end + rest;
    if (config_.period == kForever) return kForever;
    // Growth rings no bell short of the trigger, so a short period needs a look of its own.
    if (usage < pace_.grown) return os::now() + config_.period;
    return last_cycle_end + std::max(config_.period, rest);
  }

  [[nodiscard]] std::string_view trigger(bool forced) const {
    if (forced) return "forced";
    if (config_.stress) return "stress";
    if (quarantine_is_full()) return "quarantine";
    if (heap::usage() < pace_.trigger) return "period";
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

  void cycle() {
    const std::uint64_t asked = mailbox.cycles_asked;
    const auto expect_to_remove = [&] {
      baseline.leaking = can_remove_ || quarantine_is_full();
      replan();
      heap::policy.attention.set(pace_.hold_back);
    };
    const auto wake_waiters = [] { os::advance(mailbox.progress); };
    const auto is_holding_back = [&] { return heap::usage() >= pace_.hold_back; };
    if (quarantine_is_full() && cancelled_in_a_row_ == 0) expect_to_remove();
    mailbox.in_cycle.set(true);
    heap::policy.attention.set(pace_.hold_back);
    const CycleRequest request{
        config_,
        safe_mode(),
        next_cycle_number(),
        found_leaks_ || heap::counters.quarantined_bytes.get() >= pace_.quarantine / 8,
        asked != mailbox.cycles_served,
        mailbox.give_up,
        expect_to_remove,
        wake_waiters,
        is_holding_back,
        processors_};
    const CycleStart start{trigger(request.forced)};
    const CycleOutcome outcome = run_cycle(request);
    mailbox.in_cycle.set(false);
    mailbox.last_cycle_gave_up.set(mailbox.give_up);
    learn_from(outcome);
    replan();
    enter_in_ledger(request, outcome, start);
    if (!mailbox.give_up) mailbox.cycles_served = asked;
    wake_waiters();
  }

  void learn_from(const CycleOutcome& outcome) {
    last_cycle_end = os::now();
    if (!outcome.cancelled.empty()) {
      const Nanos longest = config_.stress ? 50 * kMillisecond : 10 * kSecond;
      if (!mailbox.give_up) {
        rest = std::clamp(rest * 2, kMillisecond, longest);
        ++cancelled_in_a_row_;
      }
      baseline.leaking = false;
      return;
    }
    // The program runs for at least as long as it was stopped, even with cycles back to back.
    rest = config_.stress ? outcome.stop_time : 0;
    const CycleRecord& record = outcome.record;
    found_leaks_ = is_worth_confirming(config_, record.leaked, record.live);
    if (!record.survey_only) can_remove_ = outcome.can_remove;
    cancelled_in_a_row_ = 0;
    const std::size_t peak = heap::usage() + outcome.removed;
    const std::size_t lasting = can_remove_ ? outcome.removed : outcome.released;
    baseline = {.usage = outcome.usage_marked - std::min(outcome.usage_marked, outcome.removed),
                .live = record.live,
                .roots = record.stacks + record.globals,
                .runway = peak - std::min(peak, record.heap_at_start),
                .parks = can_remove_ && found_leaks_ && config_.mode == Mode::kPark,
                .leaking = lasting > pace_.headroom / 8};
  }

  const Config& config_;
  std::optional<std::size_t> memory_limit_ =
      config_.memory_limit ? config_.memory_limit : os::cgroup_memory_limit();
  std::size_t processors_ = os::usable_processors();
  bool can_remove_ = config_.mode == Mode::kPark || config_.mode == Mode::kReclaim;
  int cancelled_in_a_row_ = 0;
  bool found_leaks_ = false;
  Pace pace_;
};

}  // namespace

void follow_schedule(const Config& config) {
  if (last_cycle_end == 0) last_cycle_end = os::now();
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
