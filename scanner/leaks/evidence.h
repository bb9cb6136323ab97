// Looks through the heap for what still refers to a few lost blocks. Only the collector uses it,
// between the mark and the sweep.
#pragma once

#include <span>

#include "scanner/mark/mark_table.h"

namespace gleaner::leaks {

struct Suspect {
  Range block;
  std::int64_t pointers;  // From other blocks that this cycle found lost.
  bool matches_offset;    // Some word of the heap is the distance to it.
};

// The suspects are in address order.
void count_pointers_from_lost(const scanner::MarkTable& table, std::span<Suspect> suspects);

// An offset counts from its own address or from its block's. Short ones are ignored, since sizes
// and counts would match neighbours all the time. This reads the whole heap.
void match_offsets(const scanner::MarkTable& table, std::span<Suspect> suspects);

}  // namespace gleaner::leaks
