#include "lib/heap/page_heap.h"

#include <cstring>

#include "lib/heap/hooks.h"
#include "lib/heap/page_map.h"
#include "lib/heap/page_set.h"

namespace gleaner::heap {

constinit PageHeap page_heap;

namespace {

// Free memory kept beyond the size of the heap in use. Less makes a loop over one 64 MiB block
// fault its pages in every time.
constexpr std::size_t kKeptBytes = 80 * kMiB;

// Free memory that may lie in pieces too small to use before growth pays it back.
constexpr std::size_t kScrapBytes = 8 * kMiB;

// Outside the PageHeap, so that they take no room in the library's file.
constinit Summary has_active{};
constinit Summary has_dirty{};
constinit std::array<Summary, 2> has_free{};  // By density.

void note(Summary& summary, std::size_t chunk, bool member) {
  auto& word = summary[chunk / kWordBits];
  const std::uint64_t next = member ? word.get() | bit(chunk) : word.get() & ~bit(chunk);
  if (next != word.get()) word.set(next);
}

std::size_t chunk_count() { return heap_range().size() / kChunkSize; }

}  // namespace

// In address order, until `visit` returns true.
template <typename Visit>
void PageHeap::for_each_chunk(const Summary& summary, Visit visit) const {
  const std::size_t count = chunk_count();
  for (std::size_t first = 0; first < count; first += kWordBits) {
    for (std::uint64_t word = summary[first / kWordBits].get(); word != 0; word &= word - 1) {
      const std::size_t index = first + std::countr_zero(word);
      if (index >= count || visit(index)) return;
    }
  }
}

// The lowest fit, which keeps the heap compact and lets parked neighbours share a mapping.
std::size_t PageHeap::find(const Summary& summary, std::uint64_t Chunk::*kind,
                           std::size_t units) const {
  std::size_t found = kNone;
  Range open;  // The run that reaches the end of the last chunk seen.
  for_each_chunk(summary, [&](std::size_t index) {
    const std::uint64_t word = chunks_[index].*kind;
    const std::size_t first = index * kWordBits;
    if (open.end != first) open = {first, first};
    open.end += std::countr_one(word);
    if (open.size() >= units) {
      found = open.start;
    } else if (const std::uint64_t starts = run_starts(word, units); starts != 0) {
      found = first + std::countr_zero(starts);
    } else if (open.end != first + kWordBits) {
      open = {first + kWordBits - std::countl_one(word), first + kWordBits};
    }
    return found != kNone;
  });
  return found;
}

void PageHeap::update(const os::Held&, std::size_t index, std::uint64_t active, std::uint64_t free,
                      std::uint64_t dirty) {
  Chunk& chunk = chunks_[index];
  dirty_units_.set(dirty_units_.get() + std::popcount(dirty) - std::popcount(chunk.dirty));
  active_units_.set(active_units_.get() + std::popcount(active) -
                    std::popcount(chunk.active.get()));
  fewest_dirty_units_.set(std::min(fewest_dirty_units_.get(), dirty_units_.get()));
  chunk.active.set(active);
  chunk.free = free;
  chunk.dirty = dirty;
  note(has_active, index, active != 0);
  note(has_dirty, index, dirty != 0);
  note(has_free[static_cast<std::size_t>(chunk.density)], index, free != 0);
}

bool PageHeap::grow(const os::Held& held, std::size_t units, Density density) {
  if (units > kMaxUnits) return false;
  if (bounds.start == 0) bounds.start = os::heap_start();
  const std::size_t bytes = align_up(units * kUnitSize, kChunkSize);
  if (bytes >= kGiB && !os::would_grant(bytes)) return false;

  const Address top = heap_range().end;
  Range fresh = Range::sized(top, bytes);
  for (std::size_t leap = kChunkSize;; leap *= 2) {
    const std::size_t size = fresh.end - bounds.start;
    if (!page_map.cover(size / kUnitSize) || !chunks_.ensure(size / kChunkSize)) return false;
    const long result = os::map_new(fresh);
    if (result == 0) break;
    if (result != -EEXIST || hole_count_ == holes_.size()) return false;
    fresh = Range::sized(top + leap, bytes);
  }
  if (fresh.start != top) {
    holes_[hole_count_] = {top, fresh.start};
    ++hole_count_;
  }
  if (policy.gives_huge_page_advice.get()) {
    os::advise(fresh, density == Density::kDense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  }

  const Range indices = Chunks::indices(fresh);
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    chunks_[index].density = density;
    // The heap's own address is in registers and on stacks, so no block may have it.
    update(held, index, 0, index == 0 ? ~bit(0) : ~std::uint64_t{0}, 0);
  }
  bounds.size.store(fresh.end - bounds.start, std::memory_order_release);
  return true;
}

std::size_t PageHeap::free_units_at_top(Density density) const {
  std::size_t units = 0;
  for (std::size_t index = chunk_count(); index-- > 0 && chunks_[index].density == density;) {
    units += std::countl_one(chunks_[index].free);
    if (chunks_[index].free != ~std::uint64_t{0}) break;
  }
  return units;
}

Range PageHeap::choose(const os::Held& held, const Request& request) {
  const std::size_t units = request.units + request.alignment / kUnitSize - 1;
  std::size_t first = units <= dirty_units_.get() ? find(has_dirty, &Chunk::dirty, units) : kNone;
  const auto find_free = [&](Density density) {
    return find(has_free[static_cast<std::size_t>(density)], &Chunk::free, units);
  };
  while (first == kNone && (first = find_free(request.density)) == kNone) {
    if (grow(held, units - free_units_at_top(request.density), request.density)) continue;
    first = find_free(request.density == Density::kDense ? Density::kSparse : Density::kDense);
    if (first == kNone) return {};
  }
  return Range::sized(align_up(Units::address(first), request.alignment),
                      request.units * kUnitSize);
}

// Returns the part of `memory` that holds its dirty units.
Range PageHeap::mark_taken(const os::Held& held, Range memory) {
  Range dirty;
  for_each_word(Units::indices(memory), [&](std::size_t index, std::uint64_t mask) {
    const Chunk& chunk = chunks_[index];
    if (const std::uint64_t word = chunk.dirty & mask; word != 0) {
      if (dirty.empty()) dirty.start = index * kWordBits + std::countr_zero(word);
      dirty.end = index * kWordBits + std::bit_width(word);
    }
    update(held, index, chunk.active.get() | mask, chunk.free & ~mask, chunk.dirty & ~mask);
  });
  return Units::memory(dirty);
}

void PageHeap::zero(Range to_zero) {
  // From here on the kernel's zeros are better: the program may touch only a few of the pages.
  constexpr std::size_t kMostToFill = 4 * kMiB;
  if (to_zero.empty()) return;
  hooks.before_writing(to_zero);
  if (to_zero.size() > kMostToFill && os::advise(to_zero, MADV_DONTNEED)) return;
  std::memset(pointer_to(to_zero.start), 0, to_zero.size());
}

Range PageHeap::take(const Request& request) {
  Range memory;
  Range dirty;
  {
    const os::Held held(mutex_);
    memory = choose(held, request);
    if (memory.empty()) return {};
    dirty = mark_taken(held, memory);
  }
  // Blocks as large as this one come and go, and will soon want the pieces back.
  const std::size_t kept =
      kScrapBytes + active_bytes() / 8 + std::min(2 * memory.size(), kKeptBytes);
  if (const std::size_t scrap = dirty_bytes(); scrap > kept && dirty != memory) {
    release_down_to(std::max(kept, scrap - std::min(scrap, memory.size() - dirty.size())));
  }
  if (request.zeroed) zero(dirty);
  return memory;
}

bool PageHeap::take_exactly(Range memory, bool zeroed) {
  Range dirty;
  {
    const os::Held held(mutex_);
    const auto is_free = [&](Range part) {
      std::uint64_t taken = 0;
      for_each_word(Units::indices(part), [&](std::size_t index, std::uint64_t mask) {
        taken |= mask & ~chunks_[index].free;
      });
      return taken == 0;
    };
    if (!is_free(memory.within(heap_range()))) return false;
    if (const Address top = heap_range().end; memory.end > top) {
      const Density density = chunks_[chunk_count() - 1].density;
      if (!grow(held, (memory.end - top) / kUnitSize, density) || !is_free(memory)) return false;
    }
    dirty = mark_taken(held, memory);
  }
  if (zeroed) zero(dirty);
  return true;
}

bool make_plain(Range pages) {
  // Custom for the moment, or the barrier might protect the old mapping and trust the new one.
  const bool was_custom = custom_pages.overlaps(pages);
  if (!custom_pages.add(pages)) return false;
  hooks.before_writing(pages);
  const bool mapped = os::map_over(pages);
  if (mapped) file_backed_pages.remove(pages);
  if (!was_custom) custom_pages.remove(pages);
  return mapped;
}

void PageHeap::give(Range memory) {
  // Invariant [free-is-plain]: free units are anonymous, writable memory with no settings.
  const bool remap = custom_pages.overlaps(memory) || file_backed_pages.overlaps(memory);
  if (remap) {
    if (!make_plain(memory)) return set_active(memory, false);
    for (PageSet* pages : {&custom_pages, &parked_pages}) pages->remove(memory);
  }
  const os::Held held(mutex_);
  for_each_word(Units::indices(memory), [&](std::size_t index, std::uint64_t mask) {
    const Chunk& chunk = chunks_[index];
    update(held, index, chunk.active.get() & ~mask, chunk.free | mask,
           chunk.dirty | (remap ? 0 : mask));
  });
}

void PageHeap::set_active(Range memory, bool active) {
  const os::Held held(mutex_);
  for_each_word(Units::indices(memory), [&](std::size_t index, std::uint64_t mask) {
    const Chunk& chunk = chunks_[index];
    update(held, index, (chunk.active.get() & ~mask) | (active ? mask : 0), chunk.free,
           chunk.dirty);
  });
}

// Releases the dirty units of one chunk, up to `most` from its top. They are out of the free set
// meanwhile, so that the system call runs without the lock.
bool PageHeap::release_from(std::size_t index, std::size_t most) {
  const Chunk& chunk = chunks_[index];
  std::uint64_t units = 0;
  {
    const os::Held held(mutex_);
    units = chunk.dirty;
    while (static_cast<std::size_t>(std::popcount(units)) > most) units &= units - 1;
    update(held, index, chunk.active.get(), chunk.free & ~units, chunk.dirty & ~units);
  }
  bool released = true;
  for_each_run(units, index * kWordBits,
               [&](Range run) { released &= os::advise(Units::memory(run), MADV_DONTNEED); });
  const os::Held held(mutex_);
  update(held, index, chunk.active.get(), chunk.free | units, chunk.dirty | (released ? 0 : units));
  return released;
}

bool PageHeap::release_down_to(std::size_t kept_bytes) {
  const std::size_t before = dirty_bytes();
  for (std::size_t word = divide_up(chunk_count(), kWordBits); word-- > 0;) {
    for (std::uint64_t chunks = has_dirty[word].get(); chunks != 0;) {
      const std::size_t dirty = dirty_bytes();
      const std::size_t highest = std::bit_width(chunks) - 1;
      chunks &= ~bit(highest);
      // Under mlockall nothing can be released.
      if (dirty <= kept_bytes ||
          !release_from(word * kWordBits + highest, divide_up(dirty - kept_bytes, kUnitSize))) {
        return dirty < before;
      }
    }
  }
  return dirty_bytes() < before;
}

void PageHeap::release_excess() {
  const std::size_t kept = kKeptBytes + active_bytes();
  if (dirty_bytes() > kept + kChunkSize) release_down_to(kept);
}

void PageHeap::release_unused() {
  const std::size_t dirty = dirty_bytes();
  release_down_to(dirty - std::min(dirty, fewest_dirty_units_.get() * kUnitSize));
  fewest_dirty_units_.set(dirty_units_.get());
}

void PageHeap::for_each_active_run(FunctionRef<void(Range)> visit) const {
  RangeJoiner joiner([&](Range units) { visit(Units::memory(units)); });
  for_each_chunk(has_active, [&](std::size_t index) {
    for_each_run(chunks_[index].active.get(), index * kWordBits, joiner);
    return false;
  });
}

void PageHeap::for_each_run_of_active_chunks(FunctionRef<void(Range)> visit) const {
  RangeJoiner joiner([&](Range indices) { visit(Chunks::memory(indices)); });
  for_each_chunk(has_active, [&](std::size_t index) {
    joiner(Range::sized(index, 1));
    return false;
  });
}

void PageHeap::for_each_extent(FunctionRef<void(Range)> visit) const {
  Range rest = heap_range();
  for (std::size_t hole = 0; hole < hole_count_ && holes_[hole].start < rest.end; ++hole) {
    visit({rest.start, holes_[hole].start});
    rest.start = holes_[hole].end;
  }
  visit(rest);
}

}  // namespace gleaner::heap
