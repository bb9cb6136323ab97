// How the heap's addresses are divided: pages, units of 16 pages, and chunks of 64 units.
// A span is a run of units. A chunk is what the heap grows by.
#pragma once

#include <atomic>

#include "lib/base/address.h"
#include "lib/base/bits.h"
#include "lib/os/table.h"

namespace gleaner::heap {

inline constexpr std::size_t kUnitSize = 64 * kKiB;
inline constexpr std::size_t kChunkSize = kWordBits * kUnitSize;
inline constexpr std::size_t kMaxUnits = os::kMaxHeapBytes / kUnitSize;
inline constexpr std::size_t kMaxChunks = os::kMaxHeapBytes / kChunkSize;

struct Bounds {
  Address start = 0;                 // Set before the first chunk is mapped.
  std::atomic<std::size_t> size{0};  // Only grows.
};
inline constinit Bounds bounds;

inline Range heap_range() {
  // Acquire pairs with the store that grows the heap, after its tables have grown.
  const std::size_t size = bounds.size.load(std::memory_order_acquire);
  return Range::sized(bounds.start, size);
}

template <std::size_t kStep>
struct Grid {
  static std::size_t index(Address address) { return (address - bounds.start) / kStep; }
  static Address address(std::size_t index) { return bounds.start + index * kStep; }
  // Every index that `memory` touches.
  static Range indices(Range memory) {
    return memory.empty() ? Range{} : Range{index(memory.start), index(memory.end - 1) + 1};
  }
  static Range memory(Range indices) { return {address(indices.start), address(indices.end)}; }
};
using Pages = Grid<kPageSize>;
using Units = Grid<kUnitSize>;
using Chunks = Grid<kChunkSize>;

}  // namespace gleaner::heap
