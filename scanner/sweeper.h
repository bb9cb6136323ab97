// Acts on the marks, beside the running program. Only the collector calls it.
//
// Invariant [white-and-old]: a block is garbage only if it is white *and* still old. A slot that
// was freed and used again since the cycle began is new, whatever its mark says.
#pragma once

#include "scanner/mark/mark_table.h"

namespace gleaner::scanner {

struct Tally {
  std::size_t reached = 0;  // Bytes in blocks that were marked.
  std::size_t lost = 0;     // Bytes in garbage that was not known before.
  std::array<std::size_t, heap::kClassCount> lost_blocks{};
};

enum class Disposal { kCountOnly, kMarkLeaked, kReclaim, kPoisonAndReclaim };

Tally sweep(const MarkTable& table, Disposal disposal);

inline constexpr int kPoison = 0xdb;

}  // namespace gleaner::scanner
