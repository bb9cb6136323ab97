// The page heap's mappings: where they lie, when they come and go, and which get huge pages.
#include "lib/heap/hooks.h"
#include "lib/heap/page_heap.h"
#include "lib/heap/page_map.h"
#include "lib/heap/page_set.h"
#include "lib/os/limits.h"

namespace gleaner::heap {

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

// Under `ulimit -v` or `-d`, the program needs the addresses back for its own mappings.
void PageHeap::unmap_blank_chunks() {
  const os::Held held(mutex_);
  for_each_chunk(has_free[0], [&](std::size_t index) {
    Chunk& chunk = chunks_[index];
    const Range memory = Chunks::memory(Range::sized(index, 1));
    // Custom until it is mapped again, so that the collector neither protects it nor trusts it.
    if (!chunk.is_blank() || chunk.unmapped || !custom_pages.add(memory)) return false;
    hooks.before_writing(memory);
    chunk.unmapped = os::call(SYS_munmap, memory.start, memory.size()) == 0;
    if (!chunk.unmapped) custom_pages.remove(memory);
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
