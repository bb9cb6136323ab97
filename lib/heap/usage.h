// How much of the heap is in use, which is what the collector is paced by.
#pragma once

#include "lib/heap/hooks.h"

namespace gleaner::heap {

// Bytes in allocated slots that are not parked, as of each span's last census. Only span_pool.cpp
// changes it.
struct alignas(64) UsedBytes : Relaxed<std::size_t> {};
inline constinit UsedBytes used_bytes;
inline std::size_t usage() { return used_bytes.get(); }

// The same, from a fresh census of every span.
std::size_t exact_usage();

// Calls the growth hook if it is due. No lock may be held.
inline void report_growth(std::size_t bytes) {
  if (usage() >= policy.attention.get()) hooks.grew(bytes);
}

}  // namespace gleaner::heap
