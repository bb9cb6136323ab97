// The loop of the pointer filter, for each CPU's pointer_filter.cpp to run over its own kernels.
//
// A kernel is made from the targets. read() gives a line's Matches. take() may then write some of
// its pointers itself, in bulk, and returns those that it leaves. saw_half() speaks of all lines.
#pragma once

#include "lib/base/bits.h"
#include "lib/os/pointer_filter.h"
#include "lib/os/sanitizer.h"

namespace gleaner::cpu {

inline constexpr std::size_t kLine = Line::kSize;
inline constexpr char kUntagged = 0x7f;
// The bytes of a line at which aligned pointers end.
inline constexpr std::uint64_t kAligned = 0x0101010101010101 << (kPointerBytes - 1);

// The values that a pointer's fifth and sixth bytes can have.
struct UpperBytes {
  explicit UpperBytes(Range targets)
      : sixth(static_cast<char>(targets.start >> 40)),
        sixth_width(static_cast<char>((targets.end >> 40) - (targets.start >> 40))),
        fifth(static_cast<char>(targets.start >> 32)),
        fifth_width(static_cast<char>(
            sixth_width != 0 ? 0xff : (targets.end >> 32) - (targets.start >> 32))) {}

  char sixth;
  char sixth_width;
  char fifth;
  char fifth_width;
};

// A bit for each byte of a line that could be one or the other, or is zero.
struct Matches {
  std::uint64_t fifth = 0;
  std::uint64_t sixth = 0;
  std::uint64_t zero = 0;
};

template <typename Kernel>
inline Filtered filter(std::span<const Line> lines, const Targets& targets, std::uint64_t& carried,
                       Address* found) {
  [[maybe_unused]] const sanitizer::RacyReads racy;
  Kernel kernel(targets);
  std::uint64_t carry = carried;
  std::uint64_t odd = 0;
  for (const Line& line : lines) {
    __builtin_prefetch(pointer_to((&line)[kFetchAhead].start));
    const Matches matches = kernel.read(line.start);
    std::uint64_t ends = matches.sixth & (matches.fifth << 1 | carry) & line.ends;
    odd |= ends & ~(matches.zero >> 2 & kAligned);
    carry = matches.fifth >> (kLine - 1);
    for (ends = kernel.take(ends, found); ends != 0; ends &= ends - 1) {
      *found++ = pointer_ending_at(line.start + std::countr_zero(ends));
    }
  }
  carried = carry;
  return {found, kernel.saw_half(), odd != 0};
}

}  // namespace gleaner::cpu
