// Zeroed memory for the heap's own records. It is recycled by its users and never freed.
#pragma once

#include "lib/os/table.h"

namespace gleaner::heap {

class MetadataArena {
 public:
  // Aligned to a cache line. Null if memory is exhausted.
  void* allocate(std::size_t bytes) {
    bytes = align_up(bytes, 64);
    std::size_t offset = used_;
    do {
      if (!region_.ensure(offset + bytes)) return nullptr;
    } while (!used_.compare_exchange_weak(offset, offset + bytes));
    return pointer_to(region_.start() + offset);
  }

 private:
  os::Region region_{os::kMaxHeapBytes / 8};
  std::atomic<std::size_t> used_{0};
};

inline constinit MetadataArena metadata;

}  // namespace gleaner::heap
