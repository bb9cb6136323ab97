// Each distinct call stack, stored once and counted by its holders. One that nobody holds is
// dropped in time, so the table follows what is in use and not all that ever ran.
#pragma once

#include <cstdint>
#include <span>

#include "lib/base/text.h"
#include "lib/sampling/walker.h"

namespace gleaner::sampling {

// Ids are small, and are used again. kUnknown has no frames, and need not be held.
enum class StackId : std::uint32_t { kUnknown };
inline constexpr std::size_t kMostStacks = std::size_t{1} << 18;

// The caller holds the result. It is kUnknown if the table is full.
StackId intern(const Exclusive& exclusive, std::span<const Frame> frames);

// Any thread may call these for a stack that it holds.
void hold(StackId stack);
void release(StackId stack);
std::span<const Frame> frames_of(StackId stack);
// Differs between two stacks that have had the same id.
std::uint64_t fingerprint_of(StackId stack);
// Such as "libfoo.so+0x1a2b < prog+0x3c4d", innermost first.
Text describe(StackId stack, std::size_t most_frames = 12);

// Every id is below this.
std::size_t stack_id_limit();

// For the child of a fork that cut a change off. Ids from before then have no frames.
void forget_stacks();

}  // namespace gleaner::sampling
