#include "lib/heap/span_memory.h"

#include <array>
#include <utility>

#include "lib/heap/span_pool.h"

namespace gleaner::heap {
namespace {

// Set aside for each bin's next spans, under its class's lock.
constinit std::array<Range, BinId::kCount> next_units{};

// Erased blocks are no part of usage(), so the pacer does not hold back a program that frees them
// faster than cycles release their addresses.
Range take_memory(const PageHeap::Request& request) {
  // More lets such a program wait less often, and leaves it fewer addresses.
  constexpr std::size_t kMostErased = os::kMaxHeapBytes / 32;
  if (!policy.quarantines) return page_heap.take(request);
  if (counters.quarantined_bytes.get() >= policy.quarantine_budget.get() &&
      page_heap.active_bytes() > 2 * usage() + kMostErased) {
    hooks.await_cycle();
  }
  if (const Range memory = page_heap.take(request); !memory.empty()) return memory;
  hooks.await_cycle();
  return page_heap.take(request);
}

// The spans of one bin turn white at about the same time. If they lie together they are parked as
// one mapping, and every mapping lengthens the pauses.
Range take_beside_own_kind(BinId bin, PageHeap::Request request) {
  // More makes fewer mappings, and holds more addresses back for each such bin.
  constexpr std::size_t kUnitsSetAside = 16;
  const std::size_t bytes = request.units * kUnitSize;
  os::Mutex& mutex = pool_mutex(bin.size_class());
  Range& set_aside = next_units[bin.index()];
  {
    const os::Held held(mutex);
    if (!set_aside.empty())
      return Range::sized(std::exchange(set_aside.start, set_aside.start + bytes), bytes);
  }
  // Memory that is resident already comes first.
  if (page_heap.dirty_bytes() >= bytes) return take_memory(request);
  // Parking part of a huge page frees nothing until the kernel is short of memory.
  request.density = Density::kSparse;
  request.units *= kUnitsSetAside / request.units;
  request.zeroed = true;
  const Range run = page_heap.take(request);
  if (run.empty()) return take_memory({.units = bytes / kUnitSize, .zeroed = true});
  Range rest{run.start + bytes, run.end};
  if (const os::Held held(mutex); set_aside.empty()) std::swap(set_aside, rest);
  if (!rest.empty()) page_heap.give(rest);
  return Range::sized(run.start, bytes);
}

}  // namespace

Range memory_for_span(BinId bin, const PageHeap::Request& request) {
  const bool together = bin.size_class() != kLargeClass && request.density == Density::kDense &&
                        policy.classes[bin.size_class()].was_parked.get();
  return together ? take_beside_own_kind(bin, request) : take_memory(request);
}

}  // namespace gleaner::heap
