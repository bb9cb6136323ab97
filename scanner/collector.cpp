#include "scanner/collector.h"

#include <optional>
#include <utility>

#include "lib/heap/hooks.h"
#include "lib/heap/span_pool.h"
#include "lib/heap/thread_heap.h"
#include "lib/os/file.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"
#include "lib/os/thread.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/barrier/protection.h"
#include "scanner/class_tuning.h"
#include "scanner/cycle.h"
#include "scanner/ledger.h"
#include "scanner/pacer.h"
#include "scanner/parking/parker.h"
#include "scanner/sandbox.h"
#include "scanner/world/process_files.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::scanner {
namespace {

// How often the idle collector gives free memory back and looks at the clock.
constexpr Nanos kTick = kSecond;

// Padding smaller blocks would cost up to half their memory. Parking loses nothing without it, but
// buffers that hold their own end would keep each other alive.
constexpr std::size_t kPaddedWhenParking = 256;

constexpr std::string_view kFiltered = "a seccomp filter forbids calls that the collector needs";

constinit const Config* settings = nullptr;
constinit int own_process = 0;  // The child of a vfork shares all this, and must leave it alone.

// Starting and ending the thread.
constinit os::Mutex control;
constinit os::BareThread thread;
constinit int absences = 0;
constinit bool wanted = false;
constinit Relaxed<bool> cannot_run;
constinit Nanos next_start_attempt = 0;
constinit std::atomic<bool> retiring{false};
constinit std::atomic<bool> give_up{false};
constinit Relaxed<bool> last_cycle_gave_up;

// Between the program's threads and the collector.
constinit os::Futex doorbell{0};
constinit os::Futex progress{0};
constinit std::atomic<std::uint64_t> cycles_asked{0};
constinit std::atomic<std::uint64_t> cycles_served{0};
constinit Relaxed<bool> in_cycle;
constinit Relaxed<std::size_t> hold_back_level{SIZE_MAX};
constinit Relaxed<std::size_t> headroom;

struct Errand {
  long number;
  std::array<long, 5> arguments;
  long result;
};
constinit std::atomic<Errand*> errand{nullptr};

// The collector's own. They outlast a thread, and pass to a forked child.
constinit Baseline baseline;
constinit Nanos last_cycle_end = 0;
constinit Nanos rest = 0;  // Before the next cycle that nobody has asked for.

class Collector {
 public:
  void run() {
    Nanos next_tick = os::now() + kTick;
    while (!retiring) {
      const std::uint32_t rung = doorbell;
      run_errand();
      if (os::now() >= next_tick) {
        if (!tick()) return;
        next_tick = os::now() + kTick;
      }
      replan();
      const Nanos due = next_cycle_time();
      if (os::now() >= due) {
        cycle();
        continue;
      }
      // A cancelled cycle is tried again by the clock, not by growth.
      heap::policy.attention.set(heap::usage() < pace_.trigger ? pace_.trigger : SIZE_MAX);
      if (!retiring) os::wait_while(doorbell, rung, std::min(due, next_tick) - os::now());
    }
  }

 private:
  static void run_errand() {
    Errand* call = errand;
    if (call == nullptr) return;
    const auto make_call = [] {
      const Errand& asked = *errand;
      const auto [first, second, third, fourth, fifth] = asked.arguments;
      return os::call(asked.number, first, second, third, fourth, fifth);
    };
    call->result = make_call();
    if (call->result >= 0) call->result = os::call_on_log_relay(make_call);
    give_up = false;
    errand = nullptr;
    os::advance(progress);
  }

  // Returns false if the program's last thread has gone without ending the process.
  bool tick() {
    heap::page_heap.release_unused();
    // Growth is measured from the lowest point.
    baseline.usage = std::min(baseline.usage, heap::usage());
    baseline.live = std::min(baseline.live, baseline.usage);
    return world::program_is_alive();
  }

  void replan() {
    pace_ = plan_pace(*settings, baseline, memory_limit_);
    hold_back_level.set(pace_.hold_back);
    headroom.set(pace_.headroom);
  }

  [[nodiscard]] Nanos next_cycle_time() const {
    if (cycles_asked != cycles_served) return 0;
    const std::size_t usage = heap::usage();
    if (settings->stress || usage >= pace_.trigger) return last_cycle_end + rest;
    if (settings->period == kForever) return kForever;
    // Growth rings no bell short of the trigger, so a short period needs a look of its own.
    if (usage < pace_.grown) return os::now() + settings->period;
    return last_cycle_end + std::max(settings->period, rest);
  }

  [[nodiscard]] static Mode safe_mode() {
    static constinit bool distrusted = false;
    if (settings->mode == Mode::kReclaim && !distrusted &&
        heap::counters.reclaimed_then_freed.get() > 0) {
      distrusted = true;
      os::warn(Text() << "the program freed a block that had been reclaimed, so it hides pointers; "
                         "parking leaks from now on");
    }
    return distrusted ? Mode::kPark : settings->mode;
  }

  void cycle() {
    const std::uint64_t asked = cycles_asked;
    const auto expect_to_remove = [&] {
      baseline.leaking = can_remove_;
      replan();
      heap::policy.attention.set(pace_.hold_back);
    };
    const auto wake_waiters = [] { os::advance(progress); };
    in_cycle.set(true);
    heap::policy.attention.set(pace_.hold_back);
    const CycleRequest request{
        *settings, safe_mode(),      next_cycle_number(), found_leaks_, asked != cycles_served,
        give_up,   expect_to_remove, wake_waiters};
    const CycleTimer timer;
    const CycleOutcome outcome = run_cycle(request);
    in_cycle.set(false);
    last_cycle_gave_up.set(give_up);
    learn_from(outcome);
    replan();
    enter_in_ledger(request, outcome, timer, pace_.trigger);
    if (!give_up) cycles_served = asked;
    wake_waiters();
  }

  void learn_from(const CycleOutcome& outcome) {
    last_cycle_end = os::now();
    if (!outcome.cancelled.empty()) {
      const Nanos longest = settings->stress ? 50 * kMillisecond : 10 * kSecond;
      if (!give_up) rest = std::clamp(rest * 2, kMillisecond, longest);
      baseline.leaking = false;
      return;
    }
    // The program runs for at least as long as it was stopped, even with cycles back to back.
    rest = settings->stress ? outcome.stop_time : 0;
    const CycleRecord& record = outcome.record;
    found_leaks_ = is_worth_confirming(*settings, record.leaked, record.live);
    if (!record.survey_only) can_remove_ = outcome.can_remove;
    baseline = {.usage = outcome.usage_at_start - std::min(outcome.usage_at_start, outcome.removed),
                .live = record.live,
                .roots = record.stacks + record.globals,
                .leaking = can_remove_ && outcome.removed > pace_.headroom / 8};
  }

  std::optional<std::size_t> memory_limit_ =
      settings->memory_limit ? settings->memory_limit : os::cgroup_memory_limit();
  bool can_remove_ = settings->mode != Mode::kReport;
  bool found_leaks_ = false;
  Pace pace_;
};

void rule_out_collector(std::string_view why) {
  if (!cannot_run.exchange(true)) os::warn(Text() << "not collecting: " << why);
}

// A filter may forbid even getpid, and then also forbids the collector.
bool is_vfork_child() {
  const int process = os::process_id();
  return process > 0 && process != own_process;
}

void run_collector() {
  os::name_this_thread("gleaner");
  forget_cycles();
  if (os::leave_shared_descriptors()) {
    os::log_through_relay();
    world::process_files.open();
    parking::open_spill_directory(*settings);
    Collector().run();
    barrier::disarm_all_threads();
  } else {
    rule_out_collector("the collector may not have descriptors of its own");
  }
  os::stop_log_relay();
  os::advance(progress);
}

// Sets the level at which a process without a collector needs attention.
void await_growth() {
  const bool at_once = settings->stress && settings->mode != Mode::kOff;
  heap::policy.attention.set(
      at_once ? 0 : plan_pace(*settings, baseline, settings->memory_limit).grown);
}

// With no cycles, nothing else would make up for frees that went uncounted.
void recount_heap() {
  heap::policy.attention.set(SIZE_MAX);
  heap::exact_usage();
  heap::policy.attention.set(2 * heap::usage() + 16 * kMiB);
}

// Returns whether the collector is running, or will be once nobody needs it absent.
bool start(const os::Held&) {
  wanted = true;
  examine_inherited_filter();
  if (!can_collect_without(os::forbidden_calls)) rule_out_collector(kFiltered);
  if (cannot_run.get()) return false;
  if (thread.id() != 0 || absences > 0) return true;
  if (next_start_attempt != 0 && os::now() < next_start_attempt) return false;
  retiring = give_up = false;
  os::start_log_relay();
  const long error = thread.start(run_collector);
  if (error == 0) return true;
  os::stop_log_relay();
  await_growth();
  if (std::exchange(next_start_attempt, os::now() + kTick) == 0) {
    os::warn(Text() << "not collecting for now: cannot start a thread ("
                    << os::describe_error(error).view() << ")");
  }
  return false;
}

// A program that needs the collector's attention all the time must not cancel every cycle.
void interrupt_cycle() {
  give_up = !last_cycle_gave_up.get();
  os::advance(doorbell);
}

void retire(const os::Held&) {
  if (thread.id() == 0) return;
  retiring = true;
  interrupt_cycle();
  thread.join();
}

void hold_back(std::size_t bytes) {
  const Pace pace{.hold_back = hold_back_level.get(), .headroom = headroom.get()};
  const Nanos length = time_to_hold_back(pace, heap::usage(), bytes);
  if (length == 0) return;
  const Nanos start = os::now();
  for (Nanos left = length; left > 0; left = start + length - os::now()) {
    const std::uint32_t seen = progress;
    if (!in_cycle.get() || heap::usage() < hold_back_level.get()) break;
    os::wait_while(progress, seen, left);
  }
  count_time_held_back(os::now() - start);
}

}  // namespace

void configure(const Config& config) {
  settings = &config;
  own_process = os::process_id();
  last_cycle_end = os::now();
  open_ledger();
  // These modes act or report on the mark alone, so it must be as exact as can be from the start.
  if (config.mode == Mode::kReclaim || config.mode == Mode::kReport) {
    heap::policy.pad_from = 0;
    always_scrub_small_classes();
  }
  if (config.mode == Mode::kPark) heap::policy.pad_from = kPaddedWhenParking;
  await_growth();
}

void heap_grew(std::size_t bytes) {
  if (settings->mode == Mode::kOff || cannot_run.get()) return recount_heap();
  if (in_cycle.get()) return hold_back(bytes);
  if (thread.id() != 0) {
    // The collector sets the next level when it wakes.
    heap::policy.attention.set(SIZE_MAX);
    return os::advance(doorbell);
  }
  // A signal handler may have interrupted this very thread while it held the lock.
  if (!control.is_held_by_this_thread()) start_collector();
}

void start_collector() {
  if (settings->mode != Mode::kOff && !is_vfork_child()) start(os::Held(control));
}

void open_collector_files() {
  start_collector();
  repeat_on_collector(SYS_getpid, {});  // It takes no errand before it is ready.
}

void collect() {
  if (settings->mode == Mode::kOff || is_vfork_child()) return;
  heap::flush_this_thread();
  const std::uint64_t ticket = ++cycles_asked;
  os::advance(doorbell);
  for (;;) {
    const std::uint32_t seen = progress;
    if (cycles_served >= ticket || !start(os::Held(control))) return;
    os::wait_while(progress, seen, kTick);
  }
}

void repeat_on_collector(long number, const std::array<long, 5>& arguments) {
  if (is_vfork_child()) return;
  const os::Held held(control);
  if (thread.id() == 0) return;
  Errand call{number, arguments, -ESRCH};
  interrupt_cycle();
  errand = &call;
  os::advance(doorbell);
  for (std::uint32_t seen = progress; errand != nullptr && thread.id() != 0; seen = progress) {
    os::wait_while(progress, seen, kTick);
  }
  errand = nullptr;
  if (call.result < 0) {
    retire(held);
    start(held);
  }
}

WithoutCollector::WithoutCollector() : in_charge_(!is_vfork_child()) {
  if (!in_charge_) return;
  const os::Held held(control);
  ++absences;
  retire(held);
}

WithoutCollector::~WithoutCollector() {
  if (!in_charge_) return;
  const os::Held held(control);
  if (--absences == 0 && wanted) start(held);
}

long install_filter(Address program, FunctionRef<long()> install) {
  if (is_vfork_child()) return install();
  const WithoutCollector absent;
  const os::CallSet before = os::forbidden_calls;
  const os::CallSet punished = calls_punished_by(program);
  // Afterwards we may not be able to say it.
  if (wanted && !can_collect_without(punished)) rule_out_collector(kFiltered);
  warn_successors(punished);
  os::forbidden_calls |= punished;
  const long result = install();
  if (result < 0) os::forbidden_calls = before;
  return result;
}

void end_collector() {
  const os::Held held(control);
  cannot_run.set(true);
  retire(held);
}

void collector_after_fork() {
  control.reset();
  thread.forget();
  os::forget_log_relay();
  barrier::protection_after_fork();
  world::signal_actions_after_fork();
  own_process = os::process_id();
  errand = nullptr;
  absences = 0;
  wanted = false;
  next_start_attempt = 0;
  in_cycle.set(false);
  cycles_served = cycles_asked.load();
  await_growth();
  if (settings->stress) start_collector();
}

}  // namespace gleaner::scanner
