// When the page heap's free units go back to the system.
#include "lib/heap/page_heap.h"
#include "lib/os/limits.h"

namespace gleaner::heap {
namespace {

// Free memory kept beyond the size of the heap in use. Less makes a loop over one 64 MiB block
// fault its pages in every time, in a program that has no thread to release it later.
constexpr std::size_t kKeptBytes = 80 * kMiB;

// Free memory that may lie in pieces too small to use before growth pays it back.
constexpr std::size_t kScrapBytes = 8 * kMiB;

}  // namespace

// Releases the dirty units of one chunk, up to `most` from its top. They are out of the free set
// meanwhile, so that the system call runs without the lock.
bool PageHeap::release_from(std::size_t index, std::size_t most, Occasion occasion) {
  Chunk& chunk = chunks_[index];
  std::uint64_t units = 0;
  {
    const os::Held held(mutex_);
    units = chunk.dirty;
    while (static_cast<std::size_t>(std::popcount(units)) > most) units &= units - 1;
    if (units == 0) return true;
    update(held, index, chunk.active.get(), chunk.free & ~units, chunk.dirty & ~units);
  }
  bool released = true;
  for_each_run(units, index * kWordBits,
               [&](Range run) { released &= os::advise(Units::memory(run), MADV_DONTNEED); });
  const os::Held held(mutex_);
  if (occasion == Occasion::kEarly && releases_when_idle_.get()) chunk.released_early |= units;
  // With a quarter of it released, huge pages would only fill the chunk in again.
  if (occasion == Occasion::kIdle && chunk.density == Density::kDense && chunk.active.get() != 0 &&
      std::popcount((chunk.free & ~chunk.dirty) | units) >= static_cast<int>(kWordBits / 4)) {
    set_density(held, Range::sized(index, 1), Density::kSparse);
  }
  update(held, index, chunk.active.get(), chunk.free | units, chunk.dirty | (released ? 0 : units));
  return released;
}

bool PageHeap::release(std::size_t kept_bytes, Occasion occasion) {
  const std::size_t before = dirty_bytes();
  bool going = true;  // Under mlockall nothing can be released.
  for (std::size_t word = divide_up(chunk_count(), kWordBits); going && word-- > 0;) {
    for (std::uint64_t chunks = has_dirty[word].get(); going && chunks != 0;) {
      const std::size_t dirty = dirty_bytes();
      const std::size_t highest = std::bit_width(chunks) - 1;
      chunks &= ~bit(highest);
      going =
          dirty > kept_bytes && release_from(word * kWordBits + highest,
                                             divide_up(dirty - kept_bytes, kUnitSize), occasion);
    }
  }
  const bool released = dirty_bytes() < before;
  if (released) addresses_are_limited_.set(os::addresses_are_limited());
  if (addresses_are_limited_.get()) unmap_blank_chunks();
  return released;
}

bool PageHeap::release_down_to(std::size_t kept_bytes) {
  return release(kept_bytes, Occasion::kIdle);
}

// For a take that had to touch new memory although there is dirty memory elsewhere.
void PageHeap::release_scraps(Range taken, Range dirty) {
  // Blocks as large as this one come and go, and will soon want the pieces back.
  const std::size_t kept = kScrapBytes + active_bytes() / 8 +
                           std::min(2 * taken.size(), kKeptBytes) + regretted_bytes_.get();
  if (const std::size_t scrap = dirty_bytes(); scrap > kept && dirty != taken) {
    release(std::max(kept, minus_or_zero(scrap, taken.size() - dirty.size())), Occasion::kEarly);
  }
}

void PageHeap::release_excess() {
  const std::size_t kept = addresses_are_limited_.get()
                               ? kScrapBytes
                               : kKeptBytes + active_bytes() + regretted_bytes_.get();
  if (dirty_bytes() > kept + kChunkSize) release(kept, Occasion::kEarly);
}

void PageHeap::release_unused() {
  // Regret fades to a tenth in eight calls.
  regretted_bytes_.set(regretted_bytes_.get() / 4 * 3);
  const std::size_t dirty = dirty_bytes();
  release_down_to(minus_or_zero(dirty, fewest_dirty_units_.get() * kUnitSize));
  fewest_dirty_units_.set(dirty_units_.get());
}

}  // namespace gleaner::heap
