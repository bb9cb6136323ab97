// Steps 2 to 4 of a cycle (see cycle.h): from all white to garbage only. Only the collector uses
// it.
#pragma once

#include "scanner/barrier/barrier.h"
#include "scanner/cycle.h"
#include "scanner/mark/marker.h"
#include "scanner/roots/roots.h"

namespace gleaner::scanner {

// Each step returns false if the cycle is cancelled, and `outcome` then says why.
class Marking {
 public:
  Marking(const CycleRequest& request, MarkTable& table, CycleOutcome& outcome)
      : request_(request), table_(table), outcome_(outcome) {}

  bool whiten_heap();
  bool survey();
  // A growing program hangs its old data from new blocks, which no pointer leads the mark into.
  bool survey_new_blocks();
  bool confirm(const barrier::Barrier& preferred, std::size_t expected_bytes);

  // After that, for [leaks-hold-quarantine].
  bool trace_from_parked_pages();

  bool cancel(std::string_view why);

 private:
  using Barrier = barrier::Barrier;
  enum class Result { kDone, kOutOfTime, kSpoiled, kCancelled };

  Result try_one_stop(std::size_t expected_bytes);
  bool whiten_new_blocks();
  bool note_whitening(bool whole);
  Result trace(Nanos deadline);
  [[nodiscard]] std::size_t threads_wanted() const;

  // In remarking.cpp.
  Result converge(const Barrier& barrier);
  Result clean(const Barrier& barrier);
  Result catch_up(const Barrier& barrier);
  Result trace_beside_program();
  Result remark(const Barrier& barrier, bool may_overrun);
  Result finish_in(const world::StoppedWorld& stopped, const Barrier& barrier, bool may_overrun);
  bool accept(const roots::RootScan& roots);

  const CycleRequest& request_;
  MarkTable& table_;
  CycleOutcome& outcome_;
  CycleRecord& record_ = outcome_.record;
  Marker marker_{table_, request_.give_up};
  bool surveyed_ = false;
  bool may_whiten_ = true;  // Every round so far has, and no remark has begun.
  int whitenings_ = 0;
  std::size_t usage_at_whitening_ = 0;
  bool world_is_stopped_ = false;
  int setbacks_ = 0;  // Remarks and long rounds that gained too little.
  int failed_stops_ = 0;
  bool read_everything_ = false;
};

// Whether the last barrier slowed the program so much that a survey is worth making first, even if
// there are sure to be leaks.
bool barrier_was_costly();

// Enters the stops since the last call in `outcome`, and returns the time that they took.
Nanos account_for_stops(CycleOutcome& outcome);

}  // namespace gleaner::scanner
