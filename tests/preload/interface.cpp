// The C API's pins and pointer-free blocks, and realloc of blocks large enough to be remapped.
#include <dlfcn.h>

#include "tests/preload/scenario.h"

#define FROM_GLEANER(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

SCENARIO(pinned_blocks_are_roots_until_unpinned) {
  if (!on_gleaner()) return leak_and_collect();
  Kept kept;
  Hidden holder;
  on_another_thread([&] {
    void* block = malloc(kept.count() * sizeof(char*));
    memcpy(block, kept.pointers(), kept.count() * sizeof(char*));
    FROM_GLEANER(gleaner_pin)(static_cast<char*>(block) + 8);
    holder = Hidden(block);
  });
  CHECK(kept.survives());
  CHECK(memcmp(holder.get(), kept.pointers(), kept.count() * sizeof(char*)) == 0);
  FROM_GLEANER(gleaner_unpin)(holder.get());
  FROM_GLEANER(gleaner_unpin)(nullptr);
  free(holder.get());
  CHECK(stats().invalid_frees == 0);
}

SCENARIO(pointer_free_blocks_live_and_hold_nothing) {
  if (!on_gleaner()) return leak_and_collect();
  constexpr std::size_t kCount = 1024;
  for (const std::size_t size : {kCount * sizeof(char*) + kPage, kMiB}) {
    auto* numbers = static_cast<char**>(FROM_GLEANER(gleaner_malloc_pointer_free)(size));
    fill(numbers + kCount, kPage, 3);
    const Leak* leak = nullptr;
    on_another_thread([&] {
      char* blocks[kCount];
      for (std::size_t index = 0; index < kCount; ++index) {
        numbers[index] = blocks[index] = static_cast<char*>(malloc(2000));
      }
      leak = new Leak(blocks, kCount);
      explicit_bzero(static_cast<void*>(blocks), sizeof blocks);
    });
    leak->expect_gone();
    CHECK(intact(numbers + kCount, kPage, 3));
    free(static_cast<void*>(numbers));
  }
}

SCENARIO(huge_blocks_keep_their_pointers_through_realloc) {
  constexpr std::size_t kStride = 3 * kMiB / sizeof(char*);
  constexpr std::size_t kCount = 12;
  auto* table = static_cast<char**>(malloc(kCount * kStride * sizeof(char*)));
  for (std::size_t index = 0; index < kCount; ++index) {
    table[index * kStride] = filled_block(200, index);
  }
  repeat_while_collecting([&](std::size_t turn) {
    void* in_the_way = malloc(kMiB);
    const std::size_t size = kCount * kStride * sizeof(char*) * (1 + turn % 3);
    table = static_cast<char**>(realloc(static_cast<void*>(table), size));
    free(in_the_way);
    for (std::size_t index = 0; index < kCount; ++index) {
      CHECK(intact(table[index * kStride], 200, index));
    }
    char*& replaced = table[turn % kCount * kStride];
    replaced = filled_block(200, turn % kCount);
    nap(100'000);
  });
}

WORKLOAD(realloc_does_not_touch_a_huge_block) {
  void* block = calloc(256, kMiB);
  for (std::size_t size = 300 * kMiB; size < 500 * kMiB; size += 100 * kMiB) {
    void* volatile in_the_way = malloc(8 * kMiB);
    block = realloc(block, size);
    CHECK(block != nullptr && in_the_way != nullptr);
  }
  CHECK(status_field("VmHWM:") * kKiB < 64 * kMiB);
}
