// Takes leaked pages out of memory without losing a byte. Only the collector calls it.
//
// Invariant [unchanged-at-swap]: a page is replaced by its copy on disk only while every thread is
// stopped, and only after it was compared with that copy in the same stop.
#pragma once

#include <array>
#include <atomic>

#include "lib/base/function_ref.h"
#include "lib/config/config.h"
#include "lib/heap/size_class.h"

namespace gleaner::parking {

struct Request {
  const Config& config;
  std::uint64_t cycle;
  bool thorough;
  const std::atomic<bool>& give_up;
  FunctionRef<void()> on_progress;
};

struct Outcome {
  std::size_t parked = 0;   // Bytes of pages.
  std::size_t removed = 0;  // Bytes of the leaked blocks on them.
  bool disk_works = true;
  // The size of the spans that blocks in use keep from being parked whole.
  std::array<std::size_t, heap::kClassCount> stuck{};
};

Outcome park_leaks(const Request& request);

// For any thread: the program has locked all of its memory, or has stopped doing so.
// Returns what was true before.
bool set_memory_locked(bool locked);

struct DiskUse {
  std::size_t used = 0;
  std::size_t limit = 0;
};
DiskUse disk_use(const Config& config);

// For a new collector, which has none of the old one's descriptors.
void open_spill_directory(const Config& config);

}  // namespace gleaner::parking
