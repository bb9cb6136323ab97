// There is one heap in a process, so the tests take turns with it and leave it empty.
#pragma once

#include "lib/heap/allocator.h"
#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "tests/unit/support.h"

namespace gleaner::heap {

// A fixture, which fails a test that loses any of the heap.
class EmptyHeap {
 public:
  EmptyHeap() {
    counters.invalid_frees.set(0);
    counters.returned_blocks.set(0);
    counters.reclaimed_then_freed.set(0);
    reclaimed_pages.clear();
  }
  EmptyHeap(const EmptyHeap&) = delete;
  ~EmptyHeap() {
    flush_this_thread();
    CHECK(exact_usage() == 0);
    CHECK(usage() == 0);
    CHECK(page_heap.active_bytes() == 0);
    policy.padding = kNoPadding;
    policy.attention.set(SIZE_MAX);
    for (ClassPolicy& of_class : policy.classes) {
      of_class.scrub.set(heap::Scrub::kNever);
      of_class.lane_salt.set(0);
    }
  }

  static std::uint64_t invalid_frees() { return counters.invalid_frees.get(); }
};

inline State state_of(Address address) {
  const MapEntry entry = page_map.at(address);
  if (!entry.has_span()) return State::kFree;
  return entry.span().states()[(address - entry.span().start) / entry.span().slot_size].get();
}

inline bool is_filled_with(Range memory, int value) {
  const auto* bytes = pointer_to<const unsigned char>(memory.start);
  return memory.empty() ||
         (bytes[0] == value && std::memcmp(bytes, bytes + 1, memory.size() - 1) == 0);
}

// The description of a span of a small class, which no pool and no page leads to.
struct LooseSpan {
  explicit LooseSpan(SizeClass size_class, Address start = 0) {
    const ClassShape shape = kShapes[size_class];
    span.start = start;
    span.slot_size = shape.size;
    span.units = shape.units;
    span.slots = shape.slots;
    span.size_class = size_class;
    for (std::size_t slot = shape.slots; slot < kMaxSlots; ++slot) states[slot].set(State::kAbsent);
  }

  Span span;
  std::array<SlotState, kMaxSlots> states;
};

inline constexpr std::array kSlotStates{State::kFree,   State::kReclaimed, State::kCached,
                                        State::kLeaked, State::kParked,    State::kNew,
                                        State::kOld};

}  // namespace gleaner::heap
