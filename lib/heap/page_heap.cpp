#include "lib/heap/page_heap.h"

#include "lib/heap/blank_pages.h"
#include "lib/heap/page_set.h"
#include "lib/heap/settings.h"

namespace gleaner::heap {

constinit PageHeap page_heap;

namespace {

void note(Summary& summary, std::size_t chunk, bool member) {
  auto& word = summary[chunk / kWordBits];
  const std::uint64_t next = member ? word.get() | bit(chunk) : word.get() & ~bit(chunk);
  if (next != word.get()) word.set(next);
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
  if (request.zeroed) zero_pages(*dirty);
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
  if (dirty && zeroed) zero_pages(*dirty);
  return dirty.has_value();
}

void PageHeap::give(Range memory) {
  // Invariant [free-is-plain]: free units are anonymous, writable memory with no settings.
  const bool remap = custom_pages.overlaps(memory) || file_backed_pages.overlaps(memory) ||
                     moved_pages.overlaps(memory);
  if (remap) {
    if (!make_plain(memory)) return set_active(memory, false);
    custom_pages.for_each_member(memory, forget_settings);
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

}  // namespace gleaner::heap
