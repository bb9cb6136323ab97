// The program's misuse of the heap, counted by kind and call stack for the report. Any thread may
// call these, with any lock held.
#pragma once

#include <cstdint>
#include <span>

#include "lib/sampling/stack_table.h"

namespace gleaner::sampling {

enum class MisuseKind : std::uint8_t { kDoubleFree, kInvalidFree, kWriteAfterFree };

struct Misuse {
  MisuseKind kind;
  StackId stack;
  std::size_t size;  // Of the first such block, or 0 if that is not known.
  std::uint64_t count;
};

// Once this many stacks are listed, others are counted as unknown.
inline constexpr std::size_t kMostMisuseStacks = 256;

// The caller goes on holding `stack`. Returns how often this kind has now been seen there.
std::uint64_t record_misuse(MisuseKind kind, std::size_t size, StackId stack);

// In the order of their first occurrence.
void for_each_misuse(FunctionRef<void(const Misuse&)> visit);

void forget_misuse();

}  // namespace gleaner::sampling
