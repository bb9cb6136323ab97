// The allocator, as malloc and free see it. Start reading here.
// Every function that returns a block sets errno to ENOMEM when it returns null.
#pragma once

#include "lib/heap/hooks.h"
#include "lib/heap/page_map.h"
#include "lib/heap/quarantine.h"
#include "lib/heap/thread_heap.h"

namespace gleaner::heap {

// The return address alone would not see through a wrapper like xmalloc; the depth of the stack
// often does. Inlined, it speaks of the caller of the exported function.
[[gnu::always_inline]] inline Address call_site() {
  return address_of(__builtin_return_address(0)) +
         ((cpu::stack_pointer() - cpu::thread_pointer()) << 32);
}

void* allocate_slowly(std::size_t bytes, Address site);
void* allocate_aligned_slowly(std::size_t bytes, std::size_t alignment, Address site);
void free_slowly(void* pointer);  // Not of null.

template <void* (*kSlowly)(std::size_t, Address) = allocate_slowly>
[[gnu::always_inline]] inline void* allocate(std::size_t bytes) {
  if (bytes > kMaxTinySize) [[unlikely]]
    return kSlowly(bytes, call_site());
  Bin& bin = (*this_thread)[BinId(policy.padding.tiny_classes[bytes])];
  if (bin.has_recent()) [[likely]]
    return bin.take_recent(bytes);
  if (bin.has_window()) [[likely]]
    return bin.take_from_window();
  return kSlowly(bytes, call_site());
}

struct LiveBlock {
  MapEntry entry;
  SlotState* state = nullptr;  // Null unless a live block of a small class starts at the address.
};

// Invariant [parked-under-free]: a live block whose pointer was hidden from the mark may be parked
// at any moment, and its span's record reused. The parker spares the record only of what registers
// point to. So the answer must not be kept across anything that may wait.
[[gnu::always_inline]] inline LiveBlock find_live_block(Address block) {
  const std::atomic<MapEntry>* place = page_map.place_of(block);
  if (place == nullptr) [[unlikely]]
    return {};
  // Acquire for [span-before-page].
  const MapEntry entry = place->load(std::memory_order_acquire);
  const auto [slot, exact] = entry.slot_at(block);
  if (!exact) [[unlikely]]
    return {};
  SlotState& state = entry.span().states()[slot];
  if (!is_live(state.get_first())) [[unlikely]]
    return {};
  // A leaked block does not keep its span from being parked and recycled, after which that state
  // would be another block's. A live one does. So the entry is read again, after the state.
  if (place->load(std::memory_order_acquire) != entry) [[unlikely]]
    return {};
  return {entry, &state};
}

[[gnu::always_inline]] inline void release(Address block, LiveBlock live) {
  Bin& bin = (*this_thread)[live.entry.bin()];
  if (bin.has_room()) [[likely]]
    return bin.remember(block, *live.state);
  if (policy.quarantines) return quarantine(block, *live.state, live.entry.bin().size_class());
  free_to_span(block, live.entry.span(), *live.state);
}

[[gnu::always_inline]] inline void deallocate(void* pointer) {
  const LiveBlock live = find_live_block(address_of(pointer));
  if (live.state == nullptr) [[unlikely]]
    return pointer != nullptr ? free_slowly(pointer) : void();
  release(address_of(pointer), live);
}

void* allocate_zeroed(std::size_t bytes);

// The collector never looks inside the block.
void* allocate_pointer_free(std::size_t bytes);

// `alignment` is a power of two.
[[gnu::always_inline]] inline void* allocate_aligned(std::size_t bytes, std::size_t alignment) {
  if ((bytes | alignment) < kMaxTinySize) [[likely]] {
    Bin& bin = (*this_thread)[BinId(tiny_class_of(aligned_size(policy.padded(bytes), alignment)))];
    if (bin.has_recent()) [[likely]]
      return bin.take_recent(bytes);
    if (bin.has_window()) return bin.take_from_window();
  }
  return allocate_aligned_slowly(bytes, alignment, call_site());
}

// `pointer` is not null and `bytes` is not zero. A failure leaves the block alone.
void* reallocate(void* pointer, std::size_t bytes);

// Zero for anything but the start of an allocated block.
std::size_t usable_size(const void* pointer);

// For the live block around `inside`, if there is one.
void set_pinned(Address inside, bool pinned);

// What usable_size() would be for such a request.
std::size_t size_granted(std::size_t bytes, std::size_t alignment);

}  // namespace gleaner::heap
