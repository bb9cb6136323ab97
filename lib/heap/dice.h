// Random choices for the allocator, in integers: floating point would change the program's flags.
#pragma once

#include <cstdint>

#include "lib/base/bits.h"

namespace gleaner::heap {

// A probability, in units of 2^-32.
using Chance = std::uint64_t;
inline constexpr Chance kCertain = Chance{1} << 32;

inline constinit thread_local std::uint64_t dice_state = 0;

// Gives this thread a series of its own.
inline void shake_dice(std::uint64_t seed) { dice_state ^= seed * 0xff51afd7ed558ccd; }

// Uniform below kCertain.
inline Chance roll() {
  constexpr std::uint64_t kOdd = 0xd6e8feb86659fd93;
  dice_state += kGoldenRatio;
  std::uint64_t mixed = (dice_state ^ dice_state >> 32) * kOdd;
  mixed = (mixed ^ mixed >> 32) * kOdd;
  return mixed >> 32;
}

// Of `trials` that each succeed with `chance`, how many fail before the first succeeds. The trials
// are independent, so a caller may throw the answer away at any time and ask again.
inline std::uint32_t failures_before_success(Chance chance, std::uint32_t trials) {
  if (chance == 0) return trials;
  const Chance rolled = roll();
  if (rolled >= chance * trials) return trials;
  std::uint32_t failures = 0;
  for (Chance by_now = chance; by_now <= rolled && failures < trials; ++failures) {
    by_now += (kCertain - by_now) * chance / kCertain;
  }
  return failures;
}

}  // namespace gleaner::heap
