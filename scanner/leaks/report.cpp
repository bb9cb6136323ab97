#include "scanner/leaks/report.h"

#include <sys/auxv.h>

#include <utility>

#include "lib/heap/fork.h"
#include "lib/os/log.h"
#include "lib/os/resident.h"
#include "lib/sampling/misuse.h"
#include "scanner/class_tuning.h"
#include "scanner/collector.h"
#include "scanner/errands.h"
#include "scanner/leaks/examination.h"
#include "scanner/leaks/report_file.h"
#include "scanner/leaks/report_format.h"
#include "scanner/pacer.h"
#include "scanner/sandbox.h"
#include "scanner/world/process_files.h"

namespace gleaner::leaks {
namespace {

// What a forked child starts afresh.
struct Life {
  int process = 0;
  Nanos started = 0;
  // Worked out once: it tells processes apart, and the clock may be set between two reports.
  Nanos started_unix = 0;
  Nanos sampling_began = 0;
  Nanos whitened = 0;
  Nanos last_cycle = 0;  // When the last one that was finished began.
  Totals totals{};
  // The first sweep after a late start counts blocks that had no chance to be sampled.
  bool sweep_is_comparable = false;
  bool final_is_written = false;
  Nanos next_write = 0;
};

constinit const Config* settings = nullptr;
constinit Life life;
constinit std::atomic<Nanos> exit_began{0};
constinit bool writes_file = false;
constinit bool was_asked = false;
constinit std::string_view stack_problem;
constinit Sites sites;
constinit Tracker tracker{[](const Tracked& lost) {
  if (Site* site = sites.of(lost.stack); site != nullptr) site->freed_later += lost.samples;
}};
constinit History history;
constinit ReportFile file;

void begin_sampling() {
  if (is_sampling() || !settings->sample || settings->mode == Mode::kOff) return;
  life.sampling_began = os::now();
  stack_problem = sampling::start_sampling(*settings->sample);
}

// Without a spare byte, a block held only by its end would be called lost. Scrubbing keeps old
// pointers from hiding leaks, but would make the unused pages of a service's large blocks resident.
void sharpen_mark(bool at_any_cost) {
  heap::policy.padding = heap::kPaddingFrom<0>;
  if (at_any_cost) return scanner::scrub_growing_classes();
  for (heap::SizeClass size_class = 1; size_class <= heap::size_class_of(kKiB); ++size_class) {
    Relaxed<heap::Scrub>& scrub = heap::policy.classes[size_class].scrub;
    scrub.set(std::max(scrub.get(), heap::Scrub::kWhileGrowing));
  }
}

Report make_report(bool is_final) {
  tracker.review_lost();
  sites.sum_up(tracker.all());
  std::string_view executable;
  sampling::run_exclusively(
      [&](const sampling::Exclusive& exclusive) { executable = executable_path(exclusive); });
  const Nanos uptime = os::now() - life.started;
  if (life.started_unix == 0) life.started_unix = os::now(CLOCK_REALTIME) - uptime;
  Totals totals = life.totals;
  totals.heap = heap::usage();
  return {.process = static_cast<std::uint64_t>(std::max(life.process, 0)),
          .executable = executable,
          .started_unix_ms = static_cast<std::uint64_t>(life.started_unix / kMillisecond),
          .uptime = uptime,
          .is_final = is_final,
          .mode = settings->mode,
          .sample_interval = is_sampling() ? settings->sample.value_or(0) : 0,
          .sampling_since = is_sampling() ? life.sampling_began - life.started : 0,
          .stack_problem = stack_problem,
          .totals = totals,
          .findings = sites.findings(life.sampling_began, life.last_cycle),
          .history = history.all()};
}

bool has_misuse() {
  bool found = false;
  sampling::for_each_misuse([&](const sampling::Misuse&) { found = true; });
  return found;
}

void write_file(bool is_final) {
  const Nanos start = os::now();
  const Report report = make_report(is_final);
  // A shell's thousand children must not each leave a file that says nothing.
  if (!file.is_sideline() || file.exists() || !report.findings.empty() || has_misuse()) {
    file.replace([&](Sink sink) { format_report(report, sink); });
  }
  life.final_is_written = is_final;
  // A report so large that writing it would slow the cycles down skips some of them.
  const Nanos took = os::now() - start;
  life.next_write = took > 50 * kMillisecond ? start + 10 * took : 0;
}

}  // namespace

void start_sampling() {
  begin_sampling();
  if (!std::exchange(was_asked, true) && !stack_problem.empty()) {
    os::warn(Text() << "the leak report will lack call stacks: " << stack_problem);
  }
}

bool is_sampling() { return heap::policy.chance_per_byte.get() != 0; }

void stream_report(Sink sink) { format_report(make_report(false), sink); }

void open_report_files() {
  if (!settings->report.empty()) file.keep_open();
}

bool whiten_heap(scanner::MarkTable& table) {
  life.whitened = os::now();
  return tracker.whiten([&](auto make_old) { return table.whiten_heap(make_old); });
}

bool whiten_new_blocks(scanner::MarkTable& table) {
  life.whitened = os::now();
  return tracker.whiten([&](auto make_old) { return table.whiten_new_blocks(make_old); });
}

bool is_report_wanted() { return !settings->report.empty(); }

bool is_exiting() { return exit_began != 0; }

void after_survey(const scanner::MarkTable& table) { tracker.judge(table, false); }

void before_sweep(const scanner::MarkTable& table, Mode mode, bool in_a_hurry) {
  tracker.judge(table, true);
  examine_condemned(table, tracker.all(), sites, was_asked, in_a_hurry);
  for (const Tracked& tracked : tracker.all()) {
    if (tracked.fate == Tracked::Fate::kCondemned && life.sweep_is_comparable) {
      sites.calibration().add_sample(tracked);
    }
  }
  tracker.settle(mode == Mode::kReclaim ? Tracked::Fate::kReclaimed : Tracked::Fate::kLost);
}

void after_sweep(const scanner::Tally& tally) {
  if (!is_sampling() || !std::exchange(life.sweep_is_comparable, true)) return;
  for (heap::SizeClass size_class = 0; size_class < heap::kClassCount; ++size_class) {
    sites.calibration().add_exact(size_class, tally.lost_blocks[size_class]);
  }
}

void after_cycle(const scanner::CycleRequest& request, const scanner::CycleOutcome& outcome,
                 bool is_last) {
  const CycleRecord& record = outcome.record;
  if (outcome.cancelled.empty() && request.purpose == scanner::Purpose::kLeaks) {
    Totals& totals = life.totals;
    ++totals.cycles;
    totals.live = record.live;
    totals.lost += record.leaked;
    totals.parked += record.parked;
    if (request.mode == Mode::kReclaim) totals.reclaimed += outcome.removed;
    totals.resident = os::resident_bytes(world::process_files.proc);
    history.add({os::now() - life.started, totals.live, totals.lost, totals.parked, totals.resident,
                 record.longest_stop});
    if (is_sampling()) {
      life.last_cycle = life.whitened;
      sites.note_cycle(tracker.all(), life.last_cycle, record.live, outcome.usage_marked);
      if (is_last) sites.note_exit(exit_began, record.live, settings->min_growth);
    }
    if (scanner::is_worth_confirming(*settings, totals.lost, record.live)) begin_sampling();
  }
  const bool is_final = is_last && !request.give_up;
  const bool is_due = outcome.cancelled.empty() && (request.forced || os::now() >= life.next_write);
  if (is_report_wanted() && !life.final_is_written && (is_final || is_due)) {
    write_file(is_final);
  } else if (is_sampling()) {
    tracker.review_lost();
  }
}

void configure(const Config& config) {
  settings = &config;
  life = {.process = os::process_id(), .started = os::now()};
  if (config.report.empty()) return;
  scanner::examine_inherited_filter();
  life.sweep_is_comparable = true;
  file.choose(config.report.view());
  if (config.mode == Mode::kOff) return;
  sharpen_mark(config.sample == 1);
  start_sampling();
  life.sampling_began = life.started;  // Nothing has been allocated yet.
}

void begin_reporting() {
  if (!is_report_wanted()) return;
  writes_file = true;
  // Libraries that came first may have grown the heap enough to start the collector.
  {
    const scanner::WithoutCollector absent;
    write_file(false);
  }
  // Root may soon become a user who cannot open the report.
  if (getauxval(AT_EUID) == 0 && !file.is_sideline()) scanner::open_collector_files();
}

void finish_reporting() {
  // exit may have been called by a signal handler, from inside gleaner.
  Nanos not_yet = 0;
  if (!writes_file || life.process != os::process_id() || heap::holds_a_lock() ||
      !scanner::can_wait_for_collector() ||
      !exit_began.compare_exchange_strong(not_yet, os::now())) {
    return;
  }
  const bool has_samples = life.totals.cycles > 0 || sampling::waiting_samples() > 0;
  if (file.is_sideline() && !has_samples && !has_misuse()) return;
  scanner::collect();
  if (life.final_is_written) return;
  // No cycle could run, or one is still under way and may write the report before it ends.
  const scanner::WithoutCollector absent;
  life.totals.resident = os::resident_bytes(os::OpenFile("/proc"));
  if (!life.final_is_written) write_file(true);
}

void reports_after_fork() {
  sampling::sampler_after_fork();
  tracker.forget();
  sites.forget();
  history.forget();
  file.after_fork();
  exit_began = 0;
  const Nanos now = os::now();
  life = {.process = os::process_id(), .started = now, .sampling_began = now};
}

}  // namespace gleaner::leaks
