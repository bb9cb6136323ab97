// A cycle that a test drives step by step, from explicit roots.
#pragma once

#include "scanner/mark/marker.h"
#include "scanner/mark/verifier.h"
#include "scanner/sweeper.h"
#include "scanner/world/process_files.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::scanner::testing {

using heap::State;
using heap::state_of;
using Roots = std::vector<Address>;

inline constinit MarkTable table;
inline constinit heap::PageSet dirty;

inline Range memory_of(const Roots& roots) {
  return Range::sized(address_of(roots.data()), roots.size() * sizeof(Address));
}

inline bool drain(Marker& marker) { return marker.trace(dirty) == Marker::Result::kDone; }

// The steps of cycle.h, one at a time. It begins by whitening the heap.
struct TestCycle {
  TestCycle() {
    REQUIRE(table.whiten_heap());
    marker.aim(false);
  }
  TestCycle(const TestCycle&) = delete;
  ~TestCycle() { table.clear(); }

  void mark(const Roots& roots) {
    marker.scan(memory_of(roots));
    REQUIRE(drain(marker));
  }
  void rescan(Range written) {
    REQUIRE(dirty.add(written));
    REQUIRE(drain(marker));
    CHECK_FALSE(dirty.overlaps(written));
  }

  std::atomic<bool> give_up = false;
  Marker marker{table, give_up};
};

inline Address missed_from(const Roots& roots) {
  return find_missed_block(table, [&](roots::Scan scan) { scan(memory_of(roots)); });
}

inline Tally collect(const Roots& roots, Disposal disposal = Disposal::kPoisonAndReclaim) {
  TestCycle cycle;
  cycle.mark(roots);
  CHECK(missed_from(roots) == 0);
  return sweep(table, disposal);
}

// Leaves it to the collector to clear up.
struct TestHeap : heap::EmptyHeap {
  TestHeap() { REQUIRE(world::process_files.open()); }
  ~TestHeap() {
    if (table.whiten_heap()) sweep(table, Disposal::kReclaim);
    table.clear();
  }
};

// The whole slot, with no pointer in it.
inline Range make(std::size_t bytes) {
  const Range slot = heap::block_around(address_of(heap::allocate(bytes)));
  std::memset(pointer_to(slot.start), 0, slot.size());
  return slot;
}
inline void store(Address where, Address pointer) {
  std::memcpy(pointer_to(where), &pointer, cpu::kPointerBytes);
}
inline void release(Range block) { heap::deallocate(pointer_to(block.start)); }
inline bool survives(Range block) { return heap::is_live(state_of(block.start)); }

}  // namespace gleaner::scanner::testing
