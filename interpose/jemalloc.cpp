// jemalloc's own interface. A program that is linked with it mixes these with malloc and free, so
// they must serve from the same heap. mallctl still reaches jemalloc, which has nothing to report.
#include <cstring>

#include "interpose/export.h"
#include "lib/heap/allocator.h"
#include "lib/heap/large_block.h"

namespace heap = gleaner::heap;

namespace {

size_t alignment_in(int flags) { return size_t{1} << (flags & 0x3f); }
bool wants_zeros(int flags) { return (flags & 0x40) != 0; }

void* zeroed_from(void* block, size_t offset, int flags) {
  if (block == nullptr || !wants_zeros(flags)) return block;
  const size_t size = heap::usable_size(block);
  if (offset < size) std::memset(static_cast<char*>(block) + offset, 0, size - offset);
  return block;
}

}  // namespace

GLEANER_EXPORT void* mallocx(size_t size, int flags) {
  if (wants_zeros(flags) && size >= heap::kMaxSmallSize) {
    // As with calloc, fresh pages are not touched.
    return heap::allocate_large({.bytes = size, .alignment = alignment_in(flags), .zeroed = true});
  }
  return zeroed_from(heap::allocate_aligned(size, alignment_in(flags)), 0, flags);
}

GLEANER_EXPORT void* rallocx(void* block, size_t size, int flags) {
  const size_t before = heap::usable_size(block);
  if (alignment_in(flags) <= heap::kMinAlignment) {
    return zeroed_from(heap::reallocate(block, std::max<size_t>(size, 1)), before, flags);
  }
  void* moved = mallocx(size, flags);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(before, size));
  heap::deallocate(block);
  return moved;
}

// clang-format off
GLEANER_EXPORT size_t xallocx(void* block, size_t, size_t, int) { return heap::usable_size(block); }
GLEANER_EXPORT size_t sallocx(const void* block, int)           { return heap::usable_size(block); }
GLEANER_EXPORT size_t nallocx(size_t size, int flags)           { return heap::size_granted(size, alignment_in(flags)); }
GLEANER_EXPORT void   dallocx(void* block, int)                 { heap::deallocate(block); }
GLEANER_EXPORT void   sdallocx(void* block, size_t, int)        { heap::deallocate(block); }
// clang-format on
