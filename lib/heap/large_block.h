// Blocks too large for a size class. Each is a span of its own, straight from the page heap.
#pragma once

#include "lib/heap/hooks.h"

namespace gleaner::heap {

struct LargeRequest {
  std::size_t bytes;
  std::size_t alignment = kUnitSize;
  bool zeroed = false;
  bool pointer_free = false;
  bool will_be_filled = false;
};

inline std::size_t units_for(std::size_t bytes) {
  return divide_up(std::max<std::size_t>(policy.padded_safely(bytes), 1), kUnitSize);
}

// Without a lock, so only good for a block of the caller's.
bool is_live_large_block(Address block);

// Both set errno to ENOMEM when they return null.
void* allocate_large(const LargeRequest& request);
// `usable` is all that the program may use of a large block, and `bytes` is large too.
void* reallocate_large(Range usable, std::size_t bytes);

// Part of a block that realloc is moving pages into, or nothing. No barrier sees that, so a remark
// must scan it.
Range pages_being_moved();

}  // namespace gleaner::heap
