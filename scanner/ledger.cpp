#include "scanner/ledger.h"

#include "lib/heap/hooks.h"
#include "lib/heap/span_pool.h"
#include "lib/os/limits.h"
#include "lib/os/log.h"

namespace gleaner::scanner {
namespace {

using Total = Relaxed<std::uint64_t>;

struct Totals {
  Total cycles, confirmed, cancelled, live, leaked, parked, reclaimed, stops, stop_time,
      longest_stop;
};
constinit Totals totals;
constinit Relaxed<Nanos> held_back;

constinit Nanos program_start = 0;
constinit Nanos collector_cpu = 0;
constinit std::uint64_t cancelled_in_a_row = 0;

// A cycle now and then is cancelled in a healthy program, and a healthy run is silent.
bool is_worth_a_warning(const Config& config) {
  constexpr std::uint64_t kPersistent = 16;
  return config.trace != TraceFormat::kOff || cancelled_in_a_row == kPersistent;
}

}  // namespace

void open_ledger() { program_start = os::now(); }

std::uint64_t next_cycle_number() { return totals.cycles.get() + totals.cancelled.get() + 1; }

void enter_in_ledger(const CycleRequest& request, const CycleOutcome& outcome,
                     const CycleTimer& timer, std::size_t next_goal) {
  CycleRecord record = outcome.record;
  record.background_cpu = os::now(CLOCK_THREAD_CPUTIME_ID) - timer.cpu;
  collector_cpu += record.background_cpu;
  totals.stops.add(outcome.stops);
  totals.stop_time.add(outcome.stop_time);
  totals.longest_stop.set(std::max<std::uint64_t>(totals.longest_stop.get(), record.longest_stop));

  if (!outcome.cancelled.empty()) {
    if (request.give_up) return;  // It only stood aside, and begins again at once.
    ++cancelled_in_a_row;
    if (is_worth_a_warning(request.config)) {
      os::warn(Text() << "cycle " << request.number << " cancelled: " << outcome.cancelled);
    }
    totals.cancelled.add(1);
    return;
  }
  cancelled_in_a_row = 0;

  record.held_back = held_back.exchange(0);
  if (request.config.trace != TraceFormat::kOff) {
    record.number = request.number;
    record.forced = request.forced;
    record.started = timer.clock - program_start;
    record.processors = os::processor_count();
    record.cpu_percent =
        collector_cpu * 100 / ((os::now() - program_start) * record.processors + 1);
    record.goal = next_goal;
    record.returned_blocks = heap::counters.returned_blocks.get();
    os::log_line(format_trace_line(record));
  }
  totals.live.set(record.live);
  totals.leaked.add(record.leaked);
  totals.parked.add(record.parked);
  if (request.mode == Mode::kReclaim) totals.reclaimed.add(outcome.removed);
  if (!record.survey_only) totals.confirmed.add(1);
  totals.cycles.add(1);
}

void count_time_held_back(Nanos time) { held_back.add(time); }

gleaner_stats statistics() {
  return {.cycles = totals.cycles.get(),
          .confirmed_cycles = totals.confirmed.get(),
          .cancelled_cycles = totals.cancelled.get(),
          .heap_bytes = heap::usage(),
          .live_bytes = totals.live.get(),
          .leaked_bytes = totals.leaked.get(),
          .parked_bytes = totals.parked.get(),
          .reclaimed_bytes = totals.reclaimed.get(),
          .returned_blocks = heap::counters.returned_blocks.get(),
          .invalid_frees = heap::counters.invalid_frees.get(),
          .stops = totals.stops.get(),
          .total_stop_ns = totals.stop_time.get(),
          .longest_stop_ns = totals.longest_stop.get()};
}

}  // namespace gleaner::scanner
