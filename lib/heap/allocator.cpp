#include "lib/heap/allocator.h"

#include <cstring>

#include "lib/heap/large_block.h"
#include "lib/heap/page_set.h"
#include "lib/heap/round_sizes.h"
#include "lib/heap/span_pool.h"
#include "lib/os/careful_read.h"

namespace gleaner::heap {
namespace {

// Every request that the fast paths do not serve. `classify` takes the padded size.
template <typename Classify>
[[gnu::always_inline]] inline void* serve(const LargeRequest& request, Address site,
                                          Classify classify) {
  if (this_thread == &no_heap) [[unlikely]]
    hooks.before_first_use();
  const SizeClass size_class = classify(policy.padded_safely(request.bytes));
  if (size_class == kLargeClass) return allocate_large(request);
  round_sizes.note(request.bytes);
  // A request that is not tiny comes here even when its bin has a block to give.
  if (Bin& bin = (*this_thread)[BinId(size_class)]; !request.pointer_free && bin.has_recent()) {
    return bin.take_recent(request.bytes);
  }
  void* block = refill_and_allocate(size_class, request.bytes, site);
  if (block == nullptr) errno = ENOMEM;
  return block;
}

// The state of the slot that starts at `block`, if one does.
SlotState* state_at(const Span& span, Address block) {
  const std::optional<std::size_t> slot = span.slot_starting_at(block);
  return slot ? &span.states()[*slot] : nullptr;
}

void report(BadFree kind, Address address, std::size_t size) {
  counters.invalid_frees.add(1);
  if (kind == BadFree::kOfReclaimed) counters.reclaimed_then_freed.add(1);
  hooks.bad_free(kind, address, size);
}

void free_pinned(void* pointer) {
  const Address block = address_of(pointer);
  hooks.let_go_of_pins(block_around(block));
  if (state_at(page_map.at(block).span(), block)->get() != State::kPinned) deallocate(pointer);
}

// Another allocator's block has a size that we cannot know, so as much is copied as can be read.
void* adopt(void* pointer, std::size_t bytes) {
  if (const Address block = address_of(pointer); heap_range().contains(block)) {
    report(BadFree::kRealloc, block, block_around(block).size());
  }
  void* block = allocate(bytes);
  if (block != nullptr) os::copy_readable(Range::sized(address_of(pointer), bytes), block);
  return block;
}

}  // namespace

void* allocate_slowly(std::size_t bytes, Address site) {
  return serve({.bytes = bytes}, site, size_class_of);
}

void* allocate_zeroed(std::size_t bytes) {
  if (bytes >= kMaxSmallSize) return allocate_large({.bytes = bytes, .zeroed = true});
  void* block = allocate(bytes);
  return block != nullptr ? std::memset(block, 0, bytes) : nullptr;
}

void* allocate_pointer_free(std::size_t bytes) {
  return serve({.bytes = bytes, .pointer_free = true}, kPointerFreeSite, size_class_of);
}

void* allocate_aligned_slowly(std::size_t bytes, std::size_t alignment, Address site) {
  return serve({.bytes = bytes, .alignment = alignment}, site,
               [&](std::size_t padded) { return aligned_class_of(padded, alignment); });
}

void free_slowly(void* pointer) {
  const Address block = cpu::without_tag(address_of(pointer));
  if (!heap_range().contains(block)) return report(BadFree::kForeign, block, 0);
  State found = State::kAbsent;
  std::size_t size = 0;
  std::size_t quarantined = 0;
  if (policy.quarantines && is_live_large_block(block)) consider_watching(block_around(block));
  if (LockedSpan span(block, LockedSpan::Dormant::kRevive); span) {
    size = span->slot_size;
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
  if (found == State::kPinned) return free_pinned(pointer_to(block));
  if (is_allocated(found)) {
    if (!is_live(found)) counters.returned_blocks.add(1);
    return quarantined != 0 ? count_as_quarantined(quarantined) : page_heap.release_excess();
  }
  if (found == State::kAbsent) return report(BadFree::kInvalid, block, size);
  report(found == State::kReclaimed ? BadFree::kOfReclaimed : BadFree::kDouble, block, size);
}

std::size_t usable_size(const void* pointer) {
  const Address block = cpu::without_tag(address_of(pointer));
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
    for (const State from :
         {State::kSampledEven, State::kSampledOdd, State::kOld, State::kLeaked}) {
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
  const SizeClass size_class =
      aligned_class_of(policy.padded_safely(bytes), std::max(alignment, kMinAlignment));
  if (size_class != kLargeClass) return policy.usable(kShapes[size_class].size);
  return units_for(bytes) > kMaxUnits ? 0 : policy.usable(units_for(bytes) * kUnitSize);
}

void* reallocate(void* pointer, std::size_t bytes) {
  pointer = pointer_to(cpu::without_tag(address_of(pointer)));
  const LiveBlock live = find_live_block(address_of(pointer));
  const std::size_t usable = live.state != nullptr
                                 ? policy.usable(kShapes[live.entry.bin().size_class()].size)
                                 : usable_size(pointer);
  if (usable == 0) [[unlikely]]
    return adopt(pointer, bytes);
  if (bytes > kMaxTinySize) round_sizes.note(bytes);
  if (usable > kMaxSmallSize && bytes > kMaxSmallSize) [[unlikely]] {
    return reallocate_large(Range::sized(address_of(pointer), usable), bytes);
  }
  if (bytes <= usable && bytes + kMinAlignment > usable / 2) return pointer;
  // A block that has outgrown its slot by a little will do so again: leave it room.
  const bool creeping = bytes > usable && bytes - usable < usable / 4 && bytes > 128;
  void* block = allocate(creeping && bytes < kMaxSmallSize / 2 ? usable + usable / 2 : bytes);
  if (block == nullptr) return bytes <= usable ? pointer : nullptr;
  std::memcpy(block, pointer, std::min(bytes, usable));
  deallocate(pointer);  // Looked up again, for [parked-under-free].
  return block;
}

}  // namespace gleaner::heap
