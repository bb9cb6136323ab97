#include "scanner/ledger.h"

#include <sys/auxv.h>

#include <algorithm>

#include "lib/heap/hooks.h"
#include "lib/heap/span_pool.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"
#include "lib/os/resident.h"
#include "lib/os/seccomp.h"
#include "lib/report/trace.h"
#include "scanner/barrier/barrier.h"
#include "scanner/collector.h"
#include "scanner/parking/parker.h"
#include "scanner/world/process_files.h"

namespace gleaner::scanner {
namespace {

using Figure = Relaxed<std::uint64_t>;

struct Figures {
  Figure cycles, confirmed, forced, cancelled, leaked, parked, reclaimed, stops, stop_time,
      longest_stop, collector_cpu, held_back;
  // These tell of the last cycle.
  Figure live, goal, resident, disk_used, disk_limit, ended, duration, recent_median_stop,
      recent_longest_stop;
};
constinit Figures figures;

constinit Nanos program_start = 0;
constinit std::uint64_t held_back_entered = 0;
constinit std::uint64_t cancelled_in_a_row = 0;
constinit std::array<Relaxed<char>, 96> cancellation;

Origin here_and_now() {
  return {static_cast<std::uint64_t>(std::max(os::process_id(), 0)), os::now(CLOCK_REALTIME)};
}

// A seccomp filter that nobody has examined may kill for the trial, so under one it is the setting.
std::string_view barrier_at_start(const Config& config) {
  if (!os::filter_is_known.get() && os::is_filtered()) return name_of(config.barrier);
  const WithoutCollector absent;
  return barrier::foresee(config.barrier).name;
}

CycleRecord complete_record(const CycleRequest& request, const CycleOutcome& outcome,
                            const CycleStart& start) {
  CycleRecord record = outcome.record;
  record.number = request.number;
  record.forced = request.forced;
  record.trigger = start.trigger;
  record.cancelled = outcome.cancelled;
  record.survey_only &= outcome.cancelled.empty();
  record.started = start.clock - program_start;
  record.duration = os::now() - start.clock;
  record.stops = outcome.stops;
  record.stop_time = outcome.stop_time;
  record.background_cpu += os::now(CLOCK_THREAD_CPUTIME_ID) - start.cpu;
  record.processors = os::processor_count();
  record.cpu_percent = (figures.collector_cpu.get() + record.background_cpu) * 100 /
                       ((record.started + record.duration) * record.processors + 1);
  record.goal = figures.goal.get();
  record.reclaimed = request.mode == Mode::kReclaim ? record.leaked : 0;
  record.released = outcome.released;
  record.returned_blocks = heap::counters.returned_blocks.get();
  record.resident = os::resident_bytes(world::process_files.proc);
  if (request.mode == Mode::kPark) {
    const parking::DiskUse disk = parking::disk_use(request.config);
    record.disk_used = disk.used;
    record.disk_limit = disk.limit;
  }
  return record;
}

void count_stops(const CycleRecord& record) {
  static constinit std::array<Nanos, 64> recent{};
  static constinit std::size_t seen = 0;
  if (record.stops == 0) return;
  figures.stops.add(record.stops);
  figures.stop_time.add(record.stop_time);
  figures.longest_stop.set(
      std::max<std::uint64_t>(figures.longest_stop.get(), record.longest_stop));
  recent[seen++ % recent.size()] = record.longest_stop;
  auto sorted = recent;
  const std::size_t count = std::min(seen, recent.size());
  std::sort(sorted.begin(), sorted.begin() + count);
  figures.recent_median_stop.set(sorted[count / 2]);
  figures.recent_longest_stop.set(sorted[count - 1]);
}

void trace_cycle(TraceFormat format, const CycleRecord& record) {
  // A cycle now and then is cancelled in a healthy program, and a healthy run is silent.
  constexpr std::uint64_t kPersistent = 16;
  if (format == TraceFormat::kJson) {
    os::log_line(format_cycle_event(here_and_now(), record));
  } else if (record.cancelled.empty()) {
    if (format == TraceFormat::kText) os::log_line(format_trace_line(record));
  } else if (format == TraceFormat::kText || cancelled_in_a_row == kPersistent) {
    os::warn(Text() << "cycle " << record.number << " cancelled: " << record.cancelled);
  }
}

// The count of cycles comes last: whoever waits for it then finds the rest.
void count_cycle(const CycleRecord& record) {
  for (std::size_t index = 0; index < cancellation.size(); ++index) {
    cancellation[index].set(index < record.cancelled.size() ? record.cancelled[index] : '\0');
  }
  figures.resident.set(record.resident);
  figures.disk_used.set(record.disk_used);
  figures.disk_limit.set(record.disk_limit);
  if (!record.cancelled.empty()) return figures.cancelled.add(1);
  figures.ended.set(os::now(CLOCK_REALTIME));
  figures.duration.set(record.duration);
  figures.live.set(record.live);
  figures.leaked.add(record.leaked);
  figures.parked.add(record.parked);
  figures.reclaimed.add(record.reclaimed);
  if (record.forced) figures.forced.add(1);
  if (!record.survey_only) figures.confirmed.add(1);
  figures.cycles.add(1);
}

}  // namespace

void open_log(const Config& config) {
  if (config.trace == TraceFormat::kJson) {
    os::set_warning_format(
        [](const Text& message) { return format_warning_event(here_and_now(), message.view()); });
  }
  os::set_log_destination(config.log.view());
}

void open_ledger() { program_start = os::now(); }

void trace_start(const Config& config) {
  if (config.trace == TraceFormat::kOff) return;
  const char* path = pointer_to<const char>(getauxval(AT_EXECFN));
  std::string_view program = path != nullptr ? path : "";
  program.remove_prefix(program.rfind('/') + 1);
  const auto format = config.trace == TraceFormat::kJson ? format_start_event : format_start_line;
  os::log_line(format(here_and_now(), {config, barrier_at_start(config), program}));
}

std::uint64_t next_cycle_number() { return figures.cycles.get() + figures.cancelled.get() + 1; }

void note_goal(std::size_t bytes) { figures.goal.set(bytes); }

void enter_in_ledger(const CycleRequest& request, const CycleOutcome& outcome,
                     const CycleStart& start) {
  CycleRecord record = complete_record(request, outcome, start);
  figures.collector_cpu.add(record.background_cpu);
  count_stops(record);
  const bool cancelled = !record.cancelled.empty();
  if (cancelled && request.give_up) return;  // It only stood aside, and begins again at once.
  cancelled_in_a_row = cancelled ? cancelled_in_a_row + 1 : 0;
  if (!cancelled) {
    record.held_back = figures.held_back.get() - held_back_entered;
    held_back_entered += record.held_back;
  }
  trace_cycle(request.config.trace, record);
  count_cycle(record);
}

void count_time_held_back(Nanos time) { figures.held_back.add(time); }

gleaner_stats statistics() {
  const std::uint64_t goal = figures.goal.get();
  return {.cycles = figures.cycles.get(),
          .confirmed_cycles = figures.confirmed.get(),
          .cancelled_cycles = figures.cancelled.get(),
          .heap_bytes = heap::usage(),
          .live_bytes = figures.live.get(),
          .leaked_bytes = figures.leaked.get(),
          .parked_bytes = figures.parked.get(),
          .reclaimed_bytes = figures.reclaimed.get(),
          .returned_blocks = heap::counters.returned_blocks.get(),
          .invalid_frees = heap::counters.invalid_frees.get(),
          .stops = figures.stops.get(),
          .total_stop_ns = figures.stop_time.get(),
          .longest_stop_ns = figures.longest_stop.get(),
          .forced_cycles = figures.forced.get(),
          .goal_bytes = goal <= os::kMaxHeapBytes ? goal : 0,
          .heap_active_bytes = heap::page_heap.active_bytes(),
          .heap_free_bytes = heap::page_heap.dirty_bytes(),
          .heap_mapped_bytes = heap::heap_range().size(),
          .resident_bytes = figures.resident.get(),
          .disk_bytes = figures.disk_used.get(),
          .disk_limit_bytes = figures.disk_limit.get(),
          .uptime_ns = static_cast<std::uint64_t>(std::max<Nanos>(os::now() - program_start, 0)),
          .last_cycle_unix_ns = figures.ended.get(),
          .last_cycle_ns = figures.duration.get(),
          .recent_median_stop_ns = figures.recent_median_stop.get(),
          .recent_longest_stop_ns = figures.recent_longest_stop.get(),
          .collector_cpu_ns = figures.collector_cpu.get(),
          .held_back_ns = figures.held_back.get()};
}

Text last_cancellation() {
  Text why;
  for (const Relaxed<char>& letter : cancellation) {
    if (letter.get() != '\0') why << letter.get();
  }
  return why;
}

}  // namespace gleaner::scanner
