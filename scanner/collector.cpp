#include "scanner/collector.h"

#include <utility>

#include "lib/heap/hooks.h"
#include "lib/heap/span_pool.h"
#include "lib/heap/thread_heap.h"
#include "lib/os/file.h"
#include "lib/os/log.h"
#include "lib/os/scheduling.h"
#include "lib/os/thread.h"
#include "lib/sampling/unwinder.h"
#include "scanner/barrier/call_trap.h"
#include "scanner/barrier/protection.h"
#include "scanner/cycle.h"
#include "scanner/extra_threads.h"
#include "scanner/leaks/report.h"
#include "scanner/live/beacon.h"
#include "scanner/live/server.h"
#include "scanner/parking/parker.h"
#include "scanner/quarantine/quarantine.h"
#include "scanner/quarantine/watched_frees.h"
#include "scanner/sandbox.h"
#include "scanner/schedule.h"
#include "scanner/world/interruptions.h"
#include "scanner/world/process_files.h"
#include "scanner/world/signal_actions.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::scanner {
namespace {

constexpr std::string_view kFiltered = "a seccomp filter forbids calls that the collector needs";
constexpr std::string_view kUntried =
    "a seccomp filter may kill for making a child; set GLEANER_TRUST_FILTER=1 if it does not";

constinit const Config* settings = nullptr;
constinit int own_process = 0;  // The child of a vfork shares all this, and must leave it alone.

// Starting and ending the thread.
constinit os::Mutex control;
constinit os::BareThread thread;
constinit int absences = 0;
constinit bool wanted = false;
constinit Relaxed<bool> cannot_run;
constinit Relaxed<bool> doubts_filter;
constinit Nanos next_start_attempt = 0;

void rule_out_collector(std::string_view why) {
  if (cannot_run.exchange(true)) return;
  live::copy_text(why, live::beacon.obstacle);
  os::warn(Text() << "not collecting: " << why);
}

bool has_work() { return settings->mode != Mode::kOff || settings->quarantine; }

void run_collector() {
  os::name_this_thread("gleaner");
  os::schedule_ordinarily(os::thread_id());  // Before it counts its CPUs or starts a thread.
  forget_cycles();
  if (os::leave_shared_descriptors()) {
    os::log_through_relay();
    world::process_files.open();
    parking::open_spill_directory(*settings);
    leaks::open_report_files();
    if (settings->live) live::start_server(*settings);
    follow_schedule(*settings);
    live::stop_server();
    barrier::disarm_all_threads();
  } else {
    rule_out_collector("the collector may not have descriptors of its own");
  }
  os::stop_log_relay();
  os::advance(mailbox.progress);
}

// Sets the level at which a process without a collector needs attention.
void await_growth() {
  const Pace pace = pace_without_collector(*settings);
  heap::policy.attention.set(settings->stress && has_work() ? 0 : pace.grown);
  heap::policy.quarantine_budget.set(pace.quarantine);
}

// With no cycles, nothing else would make up for frees that went uncounted.
void recount_heap() {
  heap::policy.attention.set(SIZE_MAX);
  heap::exact_usage();
  heap::policy.attention.set(2 * heap::usage() + 16 * kMiB);
}

// The signs may yet appear, so they are looked at again each time that the heap has doubled.
bool may_start_under_filters() {
  examine_inherited_filter();
  const bool may = !filter_is_in_doubt();
  if (may == doubts_filter.exchange(!may)) {
    live::copy_text(may ? "" : kUntried, live::beacon.obstacle);
    if (!may) os::warn(Text() << "not collecting for now: " << kUntried);
  }
  if (!may) recount_heap();
  return may;
}

// Returns whether the collector is running, or will be once nobody needs it absent.
bool start(const os::Held&) {
  wanted = true;
  if (!may_start_under_filters()) return false;
  if (!can_collect_without(os::forbidden_calls)) rule_out_collector(kFiltered);
  if (cannot_run.get()) return false;
  if (thread.id() != 0 || absences > 0) return true;
  if (next_start_attempt != 0 && os::now() < next_start_attempt) return false;
  mailbox.retiring = mailbox.give_up = false;
  // exec keeps a mask, and glibc mends it only when the program starts a thread.
  os::change_mask(SIG_UNBLOCK, world::kStopSignalBit);
  os::start_log_relay();
  const long error = thread.start(run_collector);
  if (error == 0) {
    // Behind a real-time thread on its CPU, they would never run to do it for themselves.
    for (const int id : {os::log_relay_thread(), thread.id()}) os::schedule_ordinarily(id);
    return true;
  }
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
  mailbox.give_up = !mailbox.last_cycle_gave_up.get();
  os::advance(mailbox.doorbell);
}

void retire(const os::Held&) {
  if (thread.id() == 0) return;
  mailbox.retiring = true;
  interrupt_cycle();
  thread.join();
}

}  // namespace

void prepare_collector(const Config& config) {
  settings = &config;
  own_process = os::process_id();
  if (has_work()) {
    os::note_first_processors();
  } else {
    live::copy_text("GLEANER_MODE is off", live::beacon.obstacle);
  }
  await_growth();
}

// A filter may forbid even getpid, and then also forbids the collector.
bool is_vfork_child() {
  const int process = os::process_id();
  return process > 0 && process != own_process;
}

void heap_grew(std::size_t bytes) {
  if (!has_work() || cannot_run.get()) {
    relieve_quarantine();
    if (heap::usage() >= heap::policy.attention.get()) recount_heap();
    return;
  }
  if (mailbox.in_cycle.get()) return hold_back(bytes);
  if (thread.id() != 0) {
    // The collector sets the next level when it wakes, which on a busy machine may be late.
    heap::policy.attention.set(mailbox.hold_back_level.get());
    os::advance(mailbox.doorbell);
    return hold_back(bytes);
  }
  // A signal handler may have interrupted this very thread while it held the lock.
  if (control.is_held_by_this_thread()) return;
  if (!doubts_filter.get() || heap::usage() >= heap::policy.attention.get()) start_collector();
  if ((next_start_attempt != 0 || doubts_filter.get()) && thread.id() == 0) relieve_quarantine();
}

bool can_wait_for_collector() {
  if (control.is_held_by_this_thread()) return false;
  const os::Held held(control);
  return absences == 0;
}

void start_collector() {
  if (has_work() && !is_vfork_child()) start(os::Held(control));
}

void collect() {
  if (!has_work() || is_vfork_child()) return;
  heap::flush_this_thread();
  const std::uint64_t ticket = ++mailbox.cycles_asked;
  os::advance(mailbox.doorbell);
  for (;;) {
    const std::uint32_t seen = mailbox.progress;
    if (mailbox.cycles_served >= ticket || !start(os::Held(control))) return;
    os::wait_while(mailbox.progress, seen, kTick);
  }
}

void send_errand(Errand call) {
  if (is_vfork_child()) return;
  const os::Held held(control);
  if (thread.id() == 0) return;
  interrupt_cycle();
  mailbox.errand = &call;
  os::advance(mailbox.doorbell);
  for (std::uint32_t seen = mailbox.progress; mailbox.errand != nullptr && thread.id() != 0;
       seen = mailbox.progress) {
    os::wait_while(mailbox.progress, seen, kTick);
  }
  mailbox.errand = nullptr;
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
  prepare_for_filter(punished);
  if (punishes_mapping_code(program)) sampling::forbid_loading_unwinder();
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
  trust_inherited_filter();
  os::forget_log_relay();
  live::forget_server();
  extra_threads.after_fork();
  watched_frees_after_fork();
  barrier::protection_after_fork();
  world::signal_actions_after_fork();
  own_process = os::process_id();
  mailbox.errand = nullptr;
  mailbox.rests = 0;
  absences = 0;
  wanted = false;
  next_start_attempt = 0;
  mailbox.in_cycle.set(false);
  mailbox.cycles_served = mailbox.cycles_asked.load();
  // Most children soon exec or exit. Only growth of their own earns them a thread.
  heap::counters.quarantined_bytes.set(0);
  heap::policy.attention.set(heap::usage() + settings->min_growth);
  if (settings->stress) start_collector();
}

}  // namespace gleaner::scanner
