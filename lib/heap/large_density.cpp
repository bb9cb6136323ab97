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

void judge_sample() {
  const Address start = sample.exchange(0);
  if (start == 0) return;
  std::size_t touched = 0;
  const bool known = os::for_each_cached(Range::sized(start, kSampleBytes),
                                         [&](Range pages) { touched += pages.size(); });
  filled_size.set(known && touched >= kSampleBytes / 8 * 7 ? sampled_size.get() : 0);
}

}  // namespace

Address with_learnt_density(std::size_t bytes, FunctionRef<Address(Density)> create) {
  // Recycled memory has its pages already, and says nothing of how they are used.
  if (bytes < kSampleBytes || bytes <= page_heap.dirty_bytes() || !os::may_make_unusual_calls()) {
    return create(Density::kSparse);
  }
  judge_sample();
  // A much larger block is probably for something else.
  if (bytes <= 4 * filled_size.get() && dense_in_a_row.fetch_add(1) < kBlocksPerTrial) {
    return create(Density::kDense);
  }
  const Address block = create(Density::kSparse);
  if (block == 0) return 0;
  dense_in_a_row.set(0);
  sampled_size.set(bytes);
  sample.set(align_down(block + (bytes - kSampleBytes) / 2, kPageSize));
  return block;
}

}  // namespace gleaner::heap
