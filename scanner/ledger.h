// The running totals, and the trace. The collector writes them, and any thread may read them.
#pragma once

#include "include/gleaner.h"
#include "lib/os/clock.h"
#include "scanner/cycle.h"

namespace gleaner::scanner {

// Made by the collector as a cycle begins.
struct CycleTimer {
  Nanos clock = os::now();
  Nanos cpu = os::now(CLOCK_THREAD_CPUTIME_ID);
};

// At start-up.
void open_ledger();

std::uint64_t next_cycle_number();

// Logs the cycle's trace line, or why it was cancelled.
void enter_in_ledger(const CycleRequest& request, const CycleOutcome& outcome,
                     const CycleTimer& timer, std::size_t next_goal);

void count_time_held_back(Nanos time);

gleaner_stats statistics();

}  // namespace gleaner::scanner
