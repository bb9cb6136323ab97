// The heap's side of GLEANER_FREE=quarantine: a freed block keeps its slot and its contents until
// the collector has seen that nothing points to it (scanner/quarantine/quarantine.h).
#pragma once

#include "lib/heap/span_pool.h"

namespace gleaner::heap {

// Before a block goes in. While stacks are sampled, some are watched for writes after their free.
// Returns whether this one is.
bool consider_watching(Range block);

// In place of freeing a live block of a small class.
void quarantine(Address block, SlotState& state, SizeClass size_class);

// For any other allocated block. Returns the bytes to count once the span is unlocked.
std::size_t quarantine(LockedSpan& span, SlotState& state);
void count_as_quarantined(std::size_t bytes);

// Blocks that a cycle has found to be held are part of it.
inline std::size_t usage_outside_quarantine() {
  return minus_or_zero(usage(), counters.quarantined_bytes.get());
}

// Frees every quarantined block that parked memory does not point to, whatever else may.
void empty_quarantine();

// Ends the quarantine of the `chosen` slots of a group, and returns how many are now free.
std::size_t release_from_quarantine(const Span& span, std::size_t group, std::uint64_t chosen);

}  // namespace gleaner::heap
