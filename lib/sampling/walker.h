// Follows a stack outwards. Every load is checked, so a wrong stack or table only ends the walk.
#pragma once

#include <span>

#include "lib/sampling/exclusive.h"
#include "lib/sampling/modules.h"

namespace gleaner::sampling {

inline constexpr std::size_t kMostFrames = 64;

// The stack of the thread that holds `exclusive`, innermost first, without the frames whose code is
// in `hidden`. Good until the next call. Without an unwinder it is a guess at the first.
std::span<const Frame> walk_stack(const Exclusive& exclusive, Range hidden);

// For the child of a fork that cut a walk off.
void forget_rules();

}  // namespace gleaner::sampling
