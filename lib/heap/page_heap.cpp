#include "lib/heap/page_heap.h"

#include <cstring>
#include <tuple>

#include "lib/heap/hooks.h"
#include "lib/heap/page_map.h"
#include "lib/heap/page_set.h"
#include "lib/os/limits.h"
#include "lib/os/page_scan.h"
#include "lib/os/seccomp.h"

namespace gleaner::heap {

constinit PageHeap page_heap;

namespace {

void note(Summary& summary, std::size_t chunk, bool member) {
  auto& word = summary[chunk / kWordBits];
  const std::uint64_t next = member ? word.get() | bit(chunk) : word.get() & ~bit(chunk);
  if (next != word.get()) word.set(next);
}

// Filling a page that is resident costs a thirtieth of a fault, and no memory. The other pages are
// left to the kernel, since the program may never touch them.
void zero(Range memory) {
  // Up to the first size, asking which pages are resident is not worth a call. Past the second, and
  // past so many runs, all the rest is dropped.
  constexpr std::size_t kAlwaysFilled = 256 * kKiB;
  constexpr std::size_t kNeverFilled = 32 * kMiB;
  constexpr int kMostRuns = 8;
  if (memory.empty()) return;
  hooks.before_writing(memory);
  const auto fill = [](Range part) { std::memset(pointer_to(part.start), 0, part.size()); };
  // A page that is not resident may be in swap.
  const auto drop = [&](Range part) {
    if (!part.empty() && !os::advise(part, MADV_DONTNEED)) fill(part);
  };
  if (memory.size() <= kAlwaysFilled) return fill(memory);
  if (memory.size() <= kNeverFilled && os::may_make_unusual_calls()) {
    int runs = 0;
    std::ignore = os::for_each_cached(Range(memory), [&](Range resident) {
      if (++runs > kMostRuns) return;
      drop({memory.start, resident.start});
      fill(resident);
      memory.start = resident.end;
    });
  }
  drop(memory);
}

}  // namespace

// The lowest fit, which keeps the heap compact and lets parked neighbours share a mapping.
template <typename UnitsOf>
std::size_t PageHeap::find(const Summary& summary, std::size_t units, UnitsOf units_of) const {
  std::size_t found = kNone;
  Range open;  // The run that reaches the end of the last chunk seen.
  for_each_chunk(summary, [&](std::size_t index) {
    const std::uint64_t word = units_of(chunks_[index]);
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

std::size_t PageHeap::find_dirty(std::size_t units) const {
  if (units > dirty_units_.get()) return kNone;
  return find(has_dirty, units, [](const Chunk& chunk) { return chunk.dirty; });
}

bool PageHeap::has_dirty_run(std::size_t units) {
  const os::Held held(mutex_);
  return find_dirty(units) != kNone;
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
  for (const Density density : {Density::kSparse, Density::kDense}) {
    note(has_free[static_cast<std::size_t>(density)], index, chunk.free_for(density) != 0);
  }
}

void PageHeap::set_density(const os::Held&, Range indices, Density density) {
  os::advise(Chunks::memory(indices), density == Density::kDense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    chunks_[index].density = density;
  }
}

void PageHeap::change_density(Range memory, Density density) {
  const os::Held held(mutex_);
  RangeJoiner to_change([&](Range run) {
    set_density(held, run, density);
    for (std::size_t index = run.start; index < run.end; ++index) {
      const Chunk& chunk = chunks_[index];
      update(held, index, chunk.active.get(), chunk.free, chunk.dirty);
    }
  });
  const Range indices = Chunks::indices(memory);
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    if (chunks_[index].density != density) to_change(Range::sized(index, 1));
  }
}

bool PageHeap::grow(const os::Held& held, std::size_t units, Density density) {
  if (units > kMaxUnits) return false;
  if (bounds.start == 0) bounds.start = os::heap_start();
  const std::size_t bytes = align_up(units * kUnitSize, kChunkSize);
  if (chunk_count() > 0) addresses_are_limited_.set(os::addresses_are_limited());
  // The kernel never refuses our own mappings for their size, and a program may count on a huge
  // request failing.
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

  const Range indices = Chunks::indices(fresh);
  set_density(held, indices, density);
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    // The heap's own address is in registers and on stacks, so no block may have it.
    update(held, index, 0, index == 0 ? ~bit(0) : ~std::uint64_t{0}, 0);
  }
  // Release pairs with heap_range(): whoever sees the new size may use the tables that cover it.
  bounds.size.store(fresh.end - bounds.start, std::memory_order_release);
  return true;
}

std::size_t PageHeap::free_units_at_top(Density density) const {
  std::size_t units = 0;
  for (std::size_t index = chunk_count(); index-- > 0;) {
    const std::uint64_t free = chunks_[index].free_for(density);
    units += std::countl_one(free);
    if (free != ~std::uint64_t{0}) break;
  }
  return units;
}

Range PageHeap::choose(const os::Held& held, const Request& request) {
  const std::size_t units = request.units + request.alignment / kUnitSize - 1;
  std::size_t first = find_dirty(units);
  const auto find_free = [&](Density density) {
    return find(has_free[static_cast<std::size_t>(density)], units,
                [&](const Chunk& chunk) { return chunk.free_for(density); });
  };
  while (first == kNone && (first = find_free(request.density)) == kNone) {
    if (grow(held, units - free_units_at_top(request.density), request.density)) continue;
    first = find_free(request.density == Density::kDense ? Density::kSparse : Density::kDense);
    if (first == kNone) return {};
  }
  return Range::sized(align_up(Units::address(first), request.alignment),
                      request.units * kUnitSize);
}

// Maps the blank chunks that `memory` touches, and gives them the density.
bool PageHeap::prepare(const os::Held& held, Range memory, Density density) {
  const Range indices = Chunks::indices(memory);
  RangeJoiner to_advise([&](Range run) { set_density(held, run, density); });
  for (std::size_t index = indices.start; index < indices.end; ++index) {
    Chunk& chunk = chunks_[index];
    const Range one = Range::sized(index, 1);
    if (!chunk.is_blank() || (chunk.density == density && !chunk.unmapped)) continue;
    if (chunk.unmapped) {
      if (os::map_new(Chunks::memory(one)) != 0) return false;
      custom_pages.remove(Chunks::memory(one));
      chunk.unmapped = false;
    }
    to_advise(one);
  }
  return true;
}

// Returns the part of `memory` that holds its dirty units, or nothing if it cannot be had.
std::optional<Range> PageHeap::mark_taken(const os::Held& held, Range memory, Density density) {
  if (memory.empty() || !prepare(held, memory, density)) return std::nullopt;
  Range dirty;
  for_each_word(Units::indices(memory), [&](std::size_t index, std::uint64_t mask) {
    Chunk& chunk = chunks_[index];
    if (const std::uint64_t regretted = chunk.released_early & mask; regretted != 0) {
      chunk.released_early &= ~mask;
      regretted_bytes_.add(std::popcount(regretted) * kUnitSize);
    }
    if (const std::uint64_t word = chunk.dirty & mask; word != 0) {
      if (dirty.empty()) dirty.start = index * kWordBits + std::countr_zero(word);
      dirty.end = index * kWordBits + std::bit_width(word);
    }
    update(held, index, chunk.active.get() | mask, chunk.free & ~mask, chunk.dirty & ~mask);
  });
  return Units::memory(dirty);
}

Range PageHeap::take(const Request& request) {
  Range memory;
  const auto attempt = [&] {
    const os::Held held(mutex_);
    memory = choose(held, request);
    return mark_taken(held, memory, request.density);
  };
  std::optional<Range> dirty = attempt();
  if (!dirty && addresses_are_limited_.get()) {
    release_down_to(0);
    dirty = attempt();
  }
  if (!dirty) return {};
  release_scraps(memory, *dirty);
  if (request.zeroed) zero(*dirty);
  return memory;
}

bool PageHeap::take_exactly(Range memory, bool zeroed, Density least) {
  std::optional<Range> dirty;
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
    const Density density = std::max(least, chunks_[Chunks::index(memory.start - 1)].density);
    if (const Address top = heap_range().end; memory.end > top) {
      if (!grow(held, (memory.end - top) / kUnitSize, density) || !is_free(memory)) return false;
    }
    dirty = mark_taken(held, memory, density);
  }
  if (dirty && zeroed) zero(*dirty);
  return dirty.has_value();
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
  const bool remap = custom_pages.overlaps(memory) || file_backed_pages.overlaps(memory) ||
                     moved_pages.overlaps(memory);
  if (remap) {
    if (!make_plain(memory)) return set_active(memory, false);
    for (PageSet* pages : {&custom_pages, &parked_pages, &moved_pages}) pages->remove(memory);
  }
  const os::Held held(mutex_);
  for_each_word(Units::indices(memory), [&](std::size_t index, std::uint64_t mask) {
    const Chunk& chunk = chunks_[index];
    if (remap) set_density(held, Range::sized(index, 1), chunk.density);  // The advice has gone.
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
