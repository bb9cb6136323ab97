// Picks out the few byte offsets at which memory may hold a pointer into the heap.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/base/address.h"

namespace gleaner::cpu {

// A pointer is any six bytes. Their top bit, and the two bytes above, may be a tag.
inline constexpr std::size_t kPointerBytes = 6;
inline constexpr Address kAddressMask = (Address{1} << 47) - 1;

// The values from `lowest` to `lowest + width`.
struct Window {
  std::uint32_t lowest = 0;
  std::uint32_t width = 0;

  [[nodiscard]] constexpr bool contains(std::uint32_t value) const {
    return value - lowest <= width;
  }
};

struct Targets {
  Range addresses;
  // The filter also tells whether the upper half of an aligned word lies in one of these.
  std::array<Window, 3> halves{};
};

struct Filtered {
  Address* end;
  bool saw_half;  // Perhaps in a neighbour's bytes.
};

// Memory parallelism is what makes marking fast: this many blocks are on their way at once.
inline constexpr std::size_t kFetchAhead = 16;

// Writes to `found` each pointer that lies wholly in one of `blocks` and points into the targets,
// and some that only share their upper bytes. It needs room for one per byte, and eight more. The
// order is any. It reads whole cache lines, so never another page, which may be parked or
// forbidden. The kFetchAhead ranges after `blocks` must exist; their memory is fetched.
using PointerFilter = Filtered (*)(std::span<const Range> blocks, const Targets& targets,
                                   Address* found);

// Those that this CPU can run, the fastest first.
std::span<const PointerFilter> pointer_filters();

}  // namespace gleaner::cpu
