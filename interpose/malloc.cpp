// The C allocation interface, with glibc's extensions and aliases. A row only translates.
#include <malloc.h>

#include <bit>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <tuple>

#include "interpose/export.h"
#include "lib/heap/allocator.h"
#include "lib/heap/scavenger.h"
#include "lib/heap/span_pool.h"

using gleaner::os::system_page_size;
namespace heap = gleaner::heap;

namespace {

size_t saturating_product(size_t count, size_t size) {
  size_t product = 0;
  return __builtin_mul_overflow(count, size, &product) ? SIZE_MAX : product;
}

[[gnu::always_inline]] inline void* resize(void* block, size_t size) {
  if (block == nullptr) return heap::allocate(size);
  if (size != 0) return heap::reallocate(block, size);
  heap::deallocate(block);
  return nullptr;
}

// Like glibc, it rounds an odd alignment up.
[[gnu::always_inline]] inline void* allocate_aligned(size_t alignment, size_t size) {
  if ((alignment & (alignment - 1)) != 0 || alignment == 0) [[unlikely]] {
    if (alignment > SIZE_MAX / 2 + 1) return errno = EINVAL, nullptr;
    alignment = std::bit_ceil(alignment);
  }
  return heap::allocate_aligned(size, alignment);
}

template <typename Info>
Info describe_heap() {
  using Field = decltype(Info::arena);
  const auto field = [](size_t bytes) {
    return static_cast<Field>(std::min<size_t>(bytes, std::numeric_limits<Field>::max()));
  };
  const size_t held = heap::page_heap.active_bytes() + heap::page_heap.dirty_bytes();
  const size_t in_use = std::min(held, heap::exact_usage());
  Info info{};
  info.arena = field(held);
  info.uordblks = field(in_use);
  info.fordblks = field(held - in_use);
  info.keepcost = field(heap::page_heap.dirty_bytes());
  return info;
}

}  // namespace

#define GLEANER_ALIAS(name, target) \
  GLEANER_EXPORT [[gnu::alias(#target), GLEANER_LIKE(target)]] decltype(target) name
#if defined(__clang__)
#define GLEANER_LIKE(target) gnu::used
#else
#define GLEANER_LIKE(target) gnu::copy(target)
#endif

// clang-format off
GLEANER_EXPORT GLEANER_HOT void* malloc(size_t size) noexcept      { return heap::allocate(size); }
GLEANER_EXPORT GLEANER_HOT void free(void* block) noexcept         { heap::deallocate(block); }
GLEANER_EXPORT void* calloc(size_t count, size_t size) noexcept    { return heap::allocate_zeroed(saturating_product(count, size)); }
GLEANER_EXPORT void* realloc(void* block, size_t size) noexcept    { return resize(block, size); }
GLEANER_EXPORT void* reallocarray(void* block, size_t count, size_t size) noexcept { return realloc(block, saturating_product(count, size)); }
GLEANER_EXPORT void* memalign(size_t alignment, size_t size) noexcept      { return allocate_aligned(alignment, size); }
GLEANER_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept { return allocate_aligned(alignment, size); }
GLEANER_EXPORT void* valloc(size_t size) noexcept                  { return memalign(system_page_size(), size); }
GLEANER_EXPORT void* pvalloc(size_t size) noexcept                 { return memalign(system_page_size(), std::max(size, gleaner::align_up(size, system_page_size()))); }
GLEANER_EXPORT size_t malloc_usable_size(void* block) noexcept     { return heap::usable_size(block); }
GLEANER_EXPORT void  free_sized(void* block, size_t) noexcept      { free(block); }
GLEANER_EXPORT void  free_aligned_sized(void* block, size_t, size_t) noexcept { free(block); }
GLEANER_EXPORT int   mallopt(int, int) noexcept                    { return 1; }
GLEANER_EXPORT struct mallinfo mallinfo() noexcept                 { return describe_heap<struct mallinfo>(); }
GLEANER_EXPORT struct mallinfo2 mallinfo2() noexcept               { return describe_heap<struct mallinfo2>(); }
// clang-format on

extern "C" [[gnu::alias("malloc"), GLEANER_LIKE(malloc)]] decltype(malloc) gleaner_own_malloc;
GLEANER_ALIAS(cfree, free);
GLEANER_ALIAS(__libc_malloc, malloc);
GLEANER_ALIAS(__libc_free, free);
GLEANER_ALIAS(__libc_calloc, calloc);
GLEANER_ALIAS(__libc_realloc, realloc);
GLEANER_ALIAS(__libc_memalign, memalign);
GLEANER_ALIAS(__libc_valloc, valloc);
GLEANER_ALIAS(__libc_pvalloc, pvalloc);

GLEANER_EXPORT int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  if (!std::has_single_bit(alignment) || alignment < sizeof(void*)) return EINVAL;
  void* block = heap::allocate_aligned(size, alignment);
  if (block == nullptr) return ENOMEM;
  *result = block;
  return 0;
}

GLEANER_EXPORT int malloc_trim(size_t kept) noexcept { return heap::trim(kept) ? 1 : 0; }

GLEANER_EXPORT void malloc_stats() noexcept {
  const auto info = describe_heap<struct mallinfo2>();
  std::ignore =
      fprintf(stderr, "Total (incl. mmap):\nsystem bytes     = %10zu\nin use bytes     = %10zu\n",
              info.arena, info.uordblks);
}

GLEANER_EXPORT int malloc_info(int options, FILE* stream) noexcept {
  if (options != 0) return EINVAL;
  const auto info = describe_heap<struct mallinfo2>();
  std::ignore = fprintf(stream,
                        "<malloc version=\"1\">\n<total type=\"rest\" count=\"0\" size=\"%zu\"/>\n"
                        "<system type=\"current\" size=\"%zu\"/>\n</malloc>\n",
                        info.fordblks, info.arena);
  return 0;
}
