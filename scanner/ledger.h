// The running totals, and the trace. The collector writes them, and any thread may read them.
#pragma once

#include "include/gleaner.h"
#include "lib/os/clock.h"
#include "scanner/cycle.h"

namespace gleaner::scanner {

// Made by the collector as a cycle begins.
struct CycleStart {
  std::string_view trigger;
  Nanos clock = os::now();
  Nanos cpu = os::now(CLOCK_THREAD_CPUTIME_ID);
};

// At start-up, in this order.
void open_log(const Config& config);
void open_ledger();
void trace_start(const Config& config);

std::uint64_t next_cycle_number();

// The usage at which the next cycle starts.
void note_goal(std::size_t bytes);

// Adds the cycle to the totals, and to the trace.
void enter_in_ledger(const CycleRequest& request, const CycleOutcome& outcome,
                     const CycleStart& start);

void count_time_held_back(Nanos time);

// Takes no lock, so it answers in any phase of a cycle.
gleaner_stats statistics();

// Why the last cycle was cancelled, or nothing if it was not. The collector may be changing it.
Text last_cancellation();

}  // namespace gleaner::scanner
