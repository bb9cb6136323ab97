// One collection, from start to end. Start reading here. Only the collector runs it.
//
// 1. begin     Blocks that came back from disk rejoin the heap, and every block turns white.
// 2. survey    Mark from the roots while the program runs, with no barrier. What stays white is
//              only a candidate. If there is little of it, the cycle ends here, unnoticed.
//              A cycle that is sure to go on leaves this until the barrier is on, if that is cheap.
// 3. confirm   Turn the barrier on, and scan all black memory again for pointers to white blocks.
//              Repeat over the pages dirtied meanwhile, while that makes them fewer. If much was
//              allocated meanwhile, that turns white first.
// 4. remark    Stop the threads. Scan the last dirty pages and the roots. If that would overrun the
//              pause target, let the threads go and return to 3, slowing them if that keeps
//              happening. What is now white is garbage.
//              A heap so small that it can all be scanned in the stop does without 3.
// 5. dispose   Beside the program again: reclaim the garbage, or park it, or only count it.
// 6. report    Sum up the sampled blocks by call stack, and replace the report: see leaks/report.h.
//
// A cycle for the quarantine turns only freed blocks white. So it has no graph to follow, just
// memory to read in address order: it goes from step 1 to 3, and in 5 frees what stayed white.
//
// Invariant [doubt-cancels]: nothing is disposed of unless steps 1 to 4 all succeeded.
#pragma once

#include <atomic>
#include <string_view>

#include "lib/base/function_ref.h"
#include "lib/config/config.h"
#include "lib/report/cycle_record.h"

namespace gleaner::scanner {

enum class Purpose : bool { kLeaks, kQuarantine };

struct CycleRequest {
  const Config& config;
  Purpose purpose;
  Mode mode;
  std::uint64_t number;
  std::size_t expected_bytes;        // That will have to be scanned.
  bool expects_leaks;                // A survey would be wasted.
  bool forced;                       // Asked for by the program: nothing is too little.
  const std::atomic<bool>& give_up;  // The collector is needed out of the way.
  FunctionRef<void()> on_leak_found;
  FunctionRef<void()> on_progress;  // Usage may have fallen.
  FunctionRef<bool()> is_holding_back;
  std::size_t processors;
};

struct CycleOutcome {
  std::string_view cancelled;    // Why, if it was.
  CycleRecord record;            // The parts that the cycle knows.
  std::size_t usage_marked = 0;  // Outside the quarantine, when blocks were last turned white.
  std::size_t removed = 0;       // Bytes of leaks that no longer count as usage.
  std::size_t released = 0;      // Bytes that left the quarantine.
  bool can_remove = false;
  std::uint64_t stops = 0;
  Nanos stop_time = 0;
};

CycleOutcome run_cycle(const CycleRequest& request);

// For a new collector, whose predecessor may have been cut off at any point by a fork.
void forget_cycles();

}  // namespace gleaner::scanner
