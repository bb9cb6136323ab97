#include "lib/heap/allocator.h"

#include <cstring>

#include "lib/heap/large_density.h"
#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "lib/os/careful_read.h"
#include "lib/os/log.h"

namespace gleaner::heap {
namespace {

void* exhausted() {
  errno = ENOMEM;
  return nullptr;
}

std::size_t padded(std::size_t bytes) {
  return policy.padded(std::min(bytes, os::kMaxHeapBytes + 1));
}

// Spans are aligned to a unit, so a slot is aligned to any power of two that divides its size.
SizeClass aligned_class_of(std::size_t bytes, std::size_t alignment) {
  if (alignment > kUnitSize) return kLargeClass;
  SizeClass size_class = size_class_of(align_up(std::max<std::size_t>(bytes, 1), alignment));
  while ((kShapes[size_class].size & (alignment - 1)) != 0) ++size_class;
  return size_class;
}

std::size_t units_for(std::size_t bytes) {
  return divide_up(std::max<std::size_t>(padded(bytes), 1), kUnitSize);
}

bool large_needs_scrubbing(std::size_t units) {
  // The block that sets a new size is often a temporary, and the leak one of the next few.
  constexpr int kFollowers = 4;
  static constinit Relaxed<int> credit;
  if (needs_scrubbing(kLargeClass, units, policy.classes[kLargeClass].scrub.get())) {
    credit.set(kFollowers);
    return true;
  }
  return credit.get() > 0 && credit.fetch_add(-1) > 0;
}

void consider_sampling(Address large_block, std::size_t bytes) {
  const Chance chance = policy.chance_of_sample(units_for(bytes) * kUnitSize);
  if (chance == 0) return;
  // This thread may have no heap, and then its dice have never been shaken.
  static constinit Relaxed<std::uint64_t> considered;
  shake_dice(considered.fetch_add(1));
  if (roll() < chance) hooks.sampled(large_block, bytes);
}

[[gnu::noinline]] void* allocate_large(std::size_t bytes, std::size_t alignment, bool zeroed) {
  hooks.before_first_use();
  const std::size_t units = units_for(bytes);
  if (units > kMaxUnits || alignment > os::kMaxHeapBytes) return exhausted();
  const Address block = with_learnt_density(units * kUnitSize, [&](Density density) {
    return create_large_block({.units = units,
                               .density = density,
                               .alignment = std::max(alignment, kUnitSize),
                               .zeroed = zeroed || large_needs_scrubbing(units)});
  });
  if (block == 0) return exhausted();
  hooks.before_writing(Range::sized(block, units * kUnitSize));
  consider_sampling(block, bytes);
  report_growth(units * kUnitSize);
  return pointer_to(block);
}

void* allocate_small(SizeClass size_class, std::size_t bytes, Address site) {
  void* block = refill_and_allocate(size_class, bytes, site);
  return block != nullptr ? block : exhausted();
}

// The state of the slot that starts at `block`, if one does.
SlotState* state_at(const Span& span, Address block) {
  const Range slots = span.slots_in(Range::sized(block, 1));
  if (slots.empty() || span.slot_memory(slots).start != block) return nullptr;
  return &span.states()[slots.start];
}

void report_invalid(std::string_view what, Address block) {
  constexpr std::uint64_t kMostLines = 10;
  counters.invalid_frees.add(1);
  const std::uint64_t count = counters.invalid_frees.get();
  if (count > kMostLines) return;
  os::warn(Text() << what << " of " << Hex{block} << " ignored"
                  << (count == kMostLines ? "; no more will be logged" : ""));
}

bool resize_in_place(Address block, std::size_t bytes) {
  const std::size_t units = units_for(bytes);
  const MapEntry entry = page_map.at(block);
  if (units > kMaxUnits || !entry.has_span() || !is_live(entry.span().states()[0].get()) ||
      page_map.at(block) != entry) {
    return false;
  }
  const Range before = entry.span().memory();
  const Range after = Range::sized(block, units * kUnitSize);
  if (after == before) return true;
  const bool grows = after.end > before.end;
  // A stale pointer may lead into the part that would be given up.
  if (!grows && policy.quarantines) return after.size() > before.size() / 2;
  const bool scrub = grows && large_needs_scrubbing((after.end - before.end) / kUnitSize);
  if (grows && !page_heap.take_exactly({before.end, after.end}, scrub)) return false;
  State was = State::kNew;
  {
    // The block is made new, since a cycle in progress knows only its old extent.
    LockedSpan span(entry.span());
    was = span->states()[0].exchange(State::kNew);
    span->stays_black = true;
    span.resize(units);
  }
  if (!is_new(was)) hooks.made_new(after);
  consider_sampling(block, bytes);
  pinned(block);
  if (grows) {
    report_growth(after.end - before.end);
  } else {
    page_heap.give({after.end, before.end});
    page_heap.release_excess();
  }
  return true;
}

void free_pinned(void* pointer) {
  const Address block = address_of(pointer);
  hooks.let_go_of_pins(block_around(block));
  if (state_at(page_map.at(block).span(), block)->get() != State::kPinned) deallocate(pointer);
}

// Another allocator's block has a size that we cannot know, so as much is copied as can be read.
void* adopt(void* pointer, std::size_t bytes) {
  if (heap_range().contains(address_of(pointer))) {
    report_invalid("realloc", address_of(pointer));
  }
  void* block = allocate(bytes);
  if (block != nullptr) os::copy_readable(Range::sized(address_of(pointer), bytes), block);
  return block;
}

}  // namespace

void* allocate_slowly(std::size_t bytes, Address site) {
  if (this_thread == &no_heap) [[unlikely]]
    hooks.before_first_use();
  const SizeClass size_class = size_class_of(padded(bytes));
  if (size_class == kLargeClass) return allocate_large(bytes, kUnitSize, false);
  return allocate_small(size_class, bytes, site);
}

void* allocate_zeroed(std::size_t bytes) {
  if (bytes >= kMaxSmallSize) return allocate_large(bytes, kUnitSize, true);
  void* block = allocate(bytes);
  return block != nullptr ? std::memset(block, 0, bytes) : nullptr;
}

void* allocate_aligned(std::size_t bytes, std::size_t alignment) {
  if (alignment <= kMinAlignment) return allocate(bytes);
  if (this_thread == &no_heap) [[unlikely]]
    hooks.before_first_use();
  const SizeClass size_class = aligned_class_of(padded(bytes), alignment);
  if (size_class == kLargeClass) return allocate_large(bytes, alignment, false);
  if (Bin& bin = (*this_thread)[BinId(size_class)]; bin.has_recent()) return bin.take_recent(bytes);
  return allocate_small(size_class, bytes, call_site());
}

void free_slowly(void* pointer) {
  const Address block = address_of(pointer);
  if (block == 0) return;
  // It may be another allocator's, such as the loader's, so it is no cause for a warning.
  if (!heap_range().contains(block)) return counters.invalid_frees.add(1);
  State found = State::kAbsent;
  std::size_t quarantined = 0;
  if (LockedSpan span(block, LockedSpan::Dormant::kRevive); span) {
    if (SlotState* state = state_at(*span, block); state != nullptr) {
      found = state->get();
      if (is_allocated(found) && found != State::kPinned) {
        sanitizer::release(&*span);
        if (policy.quarantines) {
          quarantined = quarantine(span, *state);
        } else {
          state->set(State::kFree);
        }
        span.refile();
      }
    }
  } else if (block % kMinAlignment == 0) {
    found =
        reclaimed_pages.contains(block) ? State::kReclaimed : State::kFree;  // Its span has gone.
  }
  if (found == State::kPinned) return free_pinned(pointer);
  if (is_allocated(found)) {
    if (!is_live(found)) counters.returned_blocks.add(1);
    return quarantined != 0 ? count_as_quarantined(quarantined) : page_heap.release_excess();
  }
  if (found == State::kAbsent) return report_invalid("invalid free", block);
  if (found == State::kReclaimed) counters.reclaimed_then_freed.add(1);
  report_invalid(found == State::kReclaimed ? "free, after it was reclaimed," : "double free",
                 block);
}

std::size_t usable_size(const void* pointer) {
  const Address block = address_of(pointer);
  if (const LiveBlock live = find_live_block(block); live.state != nullptr) [[likely]] {
    return policy.usable(kShapes[live.entry.bin().size_class()].size);
  }
  const LockedSpan span(block, LockedSpan::Dormant::kRevive);
  const SlotState* state = span ? state_at(*span, block) : nullptr;
  return state != nullptr && is_allocated(state->get()) ? policy.usable(span->slot_size) : 0;
}

void set_pinned(Address inside, bool pinned) {
  Range block;
  if (const LockedSpan span(inside); span) {
    const Range slots = span->slots_in(Range::sized(inside, 1));
    block = span->slot_memory(slots);
    span->stays_black = true;
    for (const State from : {State::kSampledEven, State::kSampledOdd, State::kOld}) {
      if (pinned) span->change(slots, from, State::kPinned);
    }
    span->change(slots, pinned ? State::kNew : State::kPinned,
                 pinned ? State::kPinned : State::kNew);
  }
  if (!pinned || block.empty()) return;
  hooks.made_new(block);
  deallocate(allocate(1));  // Only a thread that has a heap is seen to exit.
}

std::size_t size_granted(std::size_t bytes, std::size_t alignment) {
  hooks.before_first_use();
  const SizeClass size_class = aligned_class_of(padded(bytes), std::max(alignment, kMinAlignment));
  if (size_class != kLargeClass) return policy.usable(kShapes[size_class].size);
  return units_for(bytes) > kMaxUnits ? 0 : policy.usable(units_for(bytes) * kUnitSize);
}

[[gnu::always_inline]] static inline void* resize_or_move(void* pointer, std::size_t bytes) {
  const LiveBlock live = find_live_block(address_of(pointer));
  const std::size_t usable = live.state != nullptr
                                 ? policy.usable(kShapes[live.entry.bin().size_class()].size)
                                 : usable_size(pointer);
  if (usable == 0) [[unlikely]]
    return adopt(pointer, bytes);
  if (usable > kMaxSmallSize && bytes > kMaxSmallSize) [[unlikely]] {
    if (resize_in_place(address_of(pointer), bytes)) return pointer;
  } else if (bytes <= usable && bytes + kMinAlignment > usable / 2) {
    return pointer;
  }
  // A block that has outgrown its slot by a little will do so again: leave it room.
  const bool creeping = bytes > usable && bytes - usable < usable / 4 && bytes > 128;
  void* block = allocate(creeping && bytes < kMaxSmallSize / 2 ? usable + usable / 2 : bytes);
  if (block == nullptr) return bytes <= usable ? pointer : nullptr;
  std::memcpy(block, pointer, std::min(bytes, usable));
  live.state != nullptr ? release(address_of(pointer), live) : free_slowly(pointer);
  return block;
}

void* reallocate(void* pointer, std::size_t bytes) {
  const bool large = bytes > kMaxSmallSize;
  if (large) counters.moving_bytes.add(bytes);
  void* block = resize_or_move(pointer, bytes);
  if (large) counters.moving_bytes.add(-bytes);
  return block;
}

}  // namespace gleaner::heap
