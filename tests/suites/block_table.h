// The blocks that a program holds, as seen from outside the allocator. The table is indexed by
// address and stores none, so no scan finds a pointer in it.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "lib/base/address.h"

using gleaner::Address;
using gleaner::Range;

// Outside the heap.
template <typename T>
T* map_zeros(std::size_t count) {
  void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) abort();
  return static_cast<T*>(memory);
}

struct Block {
  std::uint32_t size : 30;  // Zero where no block starts.
  std::uint32_t skipped : 1;
  std::uint32_t reached : 1;
};

class BlockTable {
 public:
  static constexpr std::size_t kGranule = 16;
  static constexpr std::size_t kMostGranules = (std::size_t{8} << 30) / kGranule;

  Block& at(Address block) {
    if (blocks_ == nullptr) {
      blocks_ = map_zeros<Block>(kMostGranules);
      first_granule_ = block / kGranule - kMostGranules / 8;
    }
    const std::size_t index = index_of(block);
    if (index >= kMostGranules) abort();
    used_ = {std::min(used_.start, index), std::max(used_.end, index + 1)};
    return blocks_[index];
  }

  Block& operator[](std::size_t index) const { return blocks_[index]; }
  [[nodiscard]] std::size_t index_of(Address address) const {
    return address / kGranule - first_granule_;
  }
  [[nodiscard]] Range memory_of(std::size_t index) const {
    return Range::sized((first_granule_ + index) * kGranule, blocks_[index].size);
  }
  [[nodiscard]] Range own_memory() const {
    return Range::sized(gleaner::address_of(blocks_), kMostGranules * sizeof(Block));
  }

  // By index, in address order.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t index = used_.start; index < used_.end; ++index) {
      if (blocks_[index].size == 0) continue;
      const std::size_t size = blocks_[index].size;
      visit(index);
      // A skipped block may have been reclaimed, and others may start inside it since.
      if (blocks_[index].size != 0 && !blocks_[index].skipped) index += (size - 1) / kGranule;
    }
  }

 private:
  Block* blocks_ = nullptr;
  std::size_t first_granule_ = 0;
  Range used_{kMostGranules, 0};
};
