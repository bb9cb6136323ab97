// The allocator alone, on pages of whatever size the kernel has.
#include <malloc.h>

#include "tests/preload/scenario.h"

namespace {

// The holes are a quarter of a 16 KiB page, a whole one and more, at every offset.
void trim_between_live_blocks() {
  constexpr std::size_t kCount = 2048;
  constexpr std::size_t kSize = 4000;
  static char* blocks[kCount];
  for (const std::size_t period : {2, 5, 19}) {
    for (std::size_t i = 0; i < kCount; ++i) blocks[i] = filled_block(kSize, i);
    for (std::size_t i = 0; i < kCount; ++i) {
      if (i % period != 0) free(blocks[i]);
    }
    malloc_trim(0);
    for (std::size_t i = 0; i < kCount; i += period) CHECK(intact(blocks[i], kSize, i));
    for (std::size_t i = 0; i < kCount; i += period) free(blocks[i]);
  }
}

void recycle_large_blocks() {
  for (std::size_t size = 300'001; size < 50 * kMiB; size *= 5) {
    free(filled_block(size, 1));
    auto* block = static_cast<char*>(calloc(1, size));
    CHECK(block != nullptr && block[0] == 0 && memcmp(block, block + 1, size - 1) == 0);
    fill(block, size, 2);
    char* neighbour = filled_block(size, 3);
    block = static_cast<char*>(realloc(block, 2 * size));
    CHECK(block != nullptr && intact(block, size, 2) && intact(neighbour, size, 3));
    free(block), free(neighbour);
  }
}

}  // namespace

WORKLOAD(allocator_suits_the_kernels_pages) {
  const auto page = static_cast<std::size_t>(getpagesize());
  for (int turn = 0; turn < 8; ++turn) {
    CHECK(mprotect(valloc(page), page, PROT_READ | PROT_WRITE) == 0);
    CHECK(malloc_usable_size(pvalloc(1)) >= page);
  }
  trim_between_live_blocks();
  recycle_large_blocks();
  collect();
  printf("cycles=%lu\n", stats().cycles);
}
