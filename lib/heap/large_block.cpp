#include "lib/heap/large_block.h"

#include <cstring>

#include "lib/heap/allocator.h"
#include "lib/heap/blank_pages.h"
#include "lib/heap/large_density.h"
#include "lib/heap/page_set.h"
#include "lib/heap/round_sizes.h"
#include "lib/heap/span_pool.h"

namespace gleaner::heap {
namespace {

// Below this, copying is faster than the faults that follow a move, where blocks come and go.
// Above it, what counts is not to hold two copies, nor to touch what the program never did.
constexpr std::size_t kLeastToMove = 32 * kMiB;

// Inverted, so that it keeps no block alive. One thread at a time moves pages; the others copy.
constinit std::atomic<Address> moving_to{0};

// The blocks that are yet to be scrubbed. What realloc adds is scrubbed as long as there are any.
constinit Relaxed<int> scrub_credit;

bool new_block_needs_scrubbing() {
  // The block that sets a new size is often a temporary, and the leak one of the next few.
  constexpr int kFollowers = 4;
  if (needs_scrubbing(kLargeClass, policy.classes[kLargeClass].scrub.get())) {
    scrub_credit.set(kFollowers);
    return true;
  }
  return scrub_credit.get() > 0 && scrub_credit.fetch_add(-1) > 0;
}

void consider_sampling(Address large_block, std::size_t bytes) {
  const Chance chance = policy.chance_of_sample(units_for(bytes) * kUnitSize);
  if (chance == 0) return;
  // This thread may have no heap, and then its dice have never been shaken.
  static constinit Relaxed<std::uint64_t> considered;
  shake_dice(considered.fetch_add(1));
  if (roll() < chance) hooks.sampled(large_block, bytes);
}

// Returns the state that it had. It is looked up again, for [parked-under-free].
std::optional<State> resize_if_live(Range block, std::size_t units) {
  LockedSpan span(block.start);
  if (!span || span->memory() != block || span->phase == Span::Phase::kClaimed ||
      !is_live(span->states()[0].get())) {
    return std::nullopt;
  }
  span->stays_black = true;
  // The block is made new, since a cycle in progress knows only its old extent.
  const State was = span->states()[0].exchange(State::kNew);
  span.resize(units);
  return was;
}

bool resize_in_place(Address block, std::size_t bytes) {
  const std::size_t units = units_for(bytes);
  if (units > kMaxUnits || !is_live_large_block(block)) return false;
  const Range before = block_around(block);
  if (before.start != block) return false;
  const Range after = Range::sized(block, units * kUnitSize);
  if (after == before) return true;
  const bool grows = after.end > before.end;
  // A stale pointer may lead into the part that would be given up.
  if (!grows && policy.quarantines) return after.size() > before.size() / 2;
  const bool scrub = scrub_credit.get() > 0;
  // A long block that has to grow has been filled.
  const Density density = before.size() >= kChunkSize ? Density::kDense : Density::kSparse;
  if (grows && !page_heap.take_exactly({before.end, after.end}, scrub, density)) return false;
  const std::optional<State> was = resize_if_live(before, units);
  if (!was) {
    if (grows) page_heap.give({before.end, after.end});
    return false;
  }
  if (!is_new(*was)) hooks.made_new(after);
  consider_sampling(block, bytes);
  keep_visible(block);
  if (grows) {
    report_growth(after.end - before.end);
  } else {
    page_heap.give({after.end, before.end});
    page_heap.release_excess();
  }
  return true;
}

// False if they have to be copied. Otherwise `from` may be left as zeros.
bool move_pages(Range from, Range to) {
  Address nobody = 0;
  if (custom_pages.overlaps(from) || !moved_pages.cover(std::max(from.end, to.end)) ||
      !custom_pages.cover(std::max(from.end, to.end)) ||
      !moving_to.compare_exchange_strong(nobody, ~to.start)) {
    return false;
  }
  // Custom for the moment, so that neither is protected or parked.
  for (const Range pages : {from, to}) {
    custom_pages.add(pages);
    hooks.before_writing(pages);
  }
  const bool moved = !file_backed_pages.overlaps(from) && os::advise(to, MADV_DONTNEED);
  // After a failure, a page that has moved reads as zeros in `from`, and any other does in `to`.
  if (moved && !os::move_pages(from, to.start)) copy_onto_zeros(from, to.start);
  for (const Range pages : {from, to}) {
    moved_pages.add(pages);
    custom_pages.remove(pages);
  }
  hooks.made_new(to);
  moving_to = 0;
  return moved;
}

void* relocate(Range usable, std::size_t bytes) {
  const Range kept = usable.within(Range::sized(usable.start, bytes));
  const bool moves = kept.size() >= kLeastToMove;
  // Aligned, so that huge pages move whole, and each piece lies in one mapping the next time.
  void* block =
      allocate_large({.bytes = bytes,
                      .alignment = moves ? kChunkSize : kUnitSize,
                      .will_be_filled = !moves && kept.size() >= std::max(bytes / 2, kChunkSize)});
  if (block == nullptr) return bytes <= usable.size() ? pointer_to(usable.start) : nullptr;
  for_each_piece(moves ? kept.widened_to(kPageSize) : kept, kChunkSize, [&](Range from) {
    const Range to = Range::sized(address_of(block) + (from.start - kept.start), from.size());
    if (moves && move_pages(from, to)) return;
    std::memcpy(pointer_to(to.start), pointer_to(from.start), from.size());
  });
  free_slowly(pointer_to(usable.start));
  return block;
}

}  // namespace

bool is_live_large_block(Address block) {
  const MapEntry entry = page_map.at(block);
  return entry.bin().size_class() == kLargeClass && entry.span().start == block &&
         is_live(entry.span().states()[0].get_first()) && page_map.at(block) == entry;
}

void* allocate_large(const LargeRequest& request) {
  hooks.before_first_use();
  round_sizes.note(request.bytes);
  const std::size_t units = units_for(request.bytes);
  const auto create = [&](Density density) {
    return create_large_block(BinId(kLargeClass, request.pointer_free ? kPointerFreeLane : 0),
                              {.units = units,
                               .density = density,
                               .alignment = std::max(request.alignment, kUnitSize),
                               .zeroed = request.zeroed || new_block_needs_scrubbing()});
  };
  const bool possible = units <= kMaxUnits && request.alignment <= os::kMaxHeapBytes;
  const Address block = !possible                ? 0
                        : request.will_be_filled ? create(Density::kDense)
                                                 : with_learnt_density(units * kUnitSize, create);
  if (block == 0) {
    errno = ENOMEM;
    return nullptr;
  }
  hooks.before_writing(Range::sized(block, units * kUnitSize));
  consider_sampling(block, request.bytes);
  report_growth(units * kUnitSize);
  return pointer_to(block);
}

void* reallocate_large(Range usable, std::size_t bytes) {
  counters.moving_bytes.add(bytes);
  void* block =
      resize_in_place(usable.start, bytes) ? pointer_to(usable.start) : relocate(usable, bytes);
  counters.moving_bytes.add(-bytes);
  return block;
}

Range pages_being_moved() {
  const Address inverted = moving_to;
  return inverted != 0 ? Range::sized(~inverted, kChunkSize).within(heap_range()) : Range{};
}

}  // namespace gleaner::heap
