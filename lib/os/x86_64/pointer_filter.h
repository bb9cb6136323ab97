// Picks out the few byte offsets at which memory may hold a pointer into the heap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "lib/base/address.h"

namespace gleaner::cpu {

// A pointer is any six bytes. Their top bit, and the two bytes above, may be a tag.
inline constexpr std::size_t kPointerBytes = 6;
inline constexpr Address kAddressMask = (Address{1} << 47) - 1;

[[gnu::no_sanitize("thread")]] inline Address pointer_at(Address where) {
  Address word = 0;
  std::memcpy(&word, pointer_to(where), sizeof word);
  return word & kAddressMask;
}

// Writes to `found` each pointer that lies wholly in `memory` and whose upper 15 bits are those of
// an address in `targets`, and returns the new end of `found`. It needs room for one per byte,
// and eight more. The order is any.
// It may read past `memory`, but never into another page, which may be parked or forbidden.
using PointerFilter = Address* (*)(Range memory, Range targets, Address* found);

// Those that this CPU can run, the fastest first.
std::span<const PointerFilter> pointer_filters();

}  // namespace gleaner::cpu
