// The functions of gleaner.h.
#include <algorithm>
#include <cstring>

#include "include/gleaner.h"
#include "interpose/export.h"
#include "interpose/startup.h"
#include "lib/heap/allocator.h"
#include "scanner/collector.h"
#include "scanner/ledger.h"

using namespace gleaner;

// clang-format off
GLEANER_EXPORT void* gleaner_malloc_pointer_free(size_t size) { return heap::allocate_pointer_free(size); }
GLEANER_EXPORT void  gleaner_pin(const void* address)         { heap::set_pinned(address_of(address), true); }
GLEANER_EXPORT void  gleaner_unpin(const void* address)       { heap::set_pinned(address_of(address), false); }
// clang-format on

GLEANER_EXPORT void gleaner_collect() {
  interpose::ensure_started();
  scanner::collect();
}

GLEANER_EXPORT void gleaner_read_stats(gleaner_stats* stats, size_t size) {
  const gleaner_stats all = scanner::statistics();
  std::memset(stats, 0, size);
  std::memcpy(stats, &all, std::min(size, sizeof all));
}
