// A set of live blocks of random sizes, replaced one at a time.
#pragma once

#include <vector>

#include "bench/micro/micro.h"

namespace bench {

template <std::size_t Least, std::size_t Most>
class alignas(128) LiveSet {  // Aligned so that two threads' sets share no cache line.
 public:
  explicit LiveSet(std::size_t count, std::uint64_t stream = 0)
      : random_(seeded(stream)), blocks_(count) {
    for (void*& block : blocks_) block = allocate();
  }
  LiveSet(const LiveSet&) = delete;
  ~LiveSet() {
    for (void* block : blocks_) std::free(block);
  }

  void replace(std::size_t times) {
    for (; times > 0; --times) {
      void*& block = blocks_[random_.below(blocks_.size())];
      std::free(block);
      block = allocate();
    }
  }

 private:
  void* allocate() {
    const std::size_t bytes = random_.between(Least, Most);
    return touch_pages(std::malloc(bytes), Most > kPage ? bytes : 1);
  }

  Random random_;
  std::vector<void*> blocks_;
};

}  // namespace bench
