#include "lib/heap/large_density.h"

#include "lib/os/page_scan.h"
#include "lib/os/seccomp.h"

namespace gleaner::heap {
namespace {

// Only a block of small pages shows how much of it was touched, so every few are kept so.
constexpr std::uint32_t kBlocksPerTrial = 8;
constexpr std::size_t kSampleBytes = 256 * kKiB;

// Threads race on these, and a wrong guess costs only time or some memory.
constinit Relaxed<Address> sample;
constinit Relaxed<std::size_t> sampled_size;
constinit Relaxed<std::size_t> filled_size;  // Of the last block found full, or 0 if it was not.
constinit Relaxed<std::uint32_t> dense_in_a_row;

std::optional<std::size_t> resident_bytes_from(Address start) {
  std::size_t bytes = 0;
  const bool known = os::for_each_cached(Range::sized(start, kSampleBytes),
                                         [&](Range pages) { bytes += pages.size(); });
  return known ? std::optional(bytes) : std::nullopt;
}

void judge_sample() {
  const Address start = sample.exchange(0);
  if (start == 0) return;
  const bool filled = resident_bytes_from(start).value_or(0) >= kSampleBytes / 8 * 7;
  filled_size.set(filled ? sampled_size.get() : 0);
}

// Recycled memory has its pages already, and says nothing of how they are used.
void begin_trial(Range block) {
  const Address start = align_down(block.start + (block.size() - kSampleBytes) / 2, kPageSize);
  if (resident_bytes_from(start) != 0) return;
  page_heap.change_density(Range::sized(start, kSampleBytes), Density::kSparse);
  dense_in_a_row.set(0);
  sampled_size.set(block.size());
  sample.set(start);
}

}  // namespace

Address with_learnt_density(std::size_t bytes, FunctionRef<Address(Density)> create) {
  if (bytes < kSampleBytes || page_heap.has_dirty_run(bytes / kUnitSize) ||
      !os::may_make_unusual_calls()) {
    return create(Density::kSparse);
  }
  judge_sample();
  // A much larger block is probably for something else.
  const bool seems_dense = bytes <= 4 * filled_size.get();
  if (seems_dense && dense_in_a_row.fetch_add(1) < kBlocksPerTrial) return create(Density::kDense);
  // A block of many chunks needs only one of them for the trial.
  const bool is_long = bytes >= 2 * kChunkSize;
  const Address block = create(seems_dense && is_long ? Density::kDense : Density::kSparse);
  if (block == 0) return 0;
  begin_trial(Range::sized(block, bytes));
  return block;
}

}  // namespace gleaner::heap
