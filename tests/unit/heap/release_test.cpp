// Free memory going back to the system.
#include <sys/resource.h>

#include "lib/heap/scavenger.h"
#include "lib/heap/span_records.h"
#include "lib/os/page_scan.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::heap {
namespace {

std::size_t resident_in(Range memory) {
  std::size_t bytes = 0;
  REQUIRE(os::for_each_cached(memory, [&](Range pages) { bytes += pages.size(); }));
  return bytes;
}

bool is_mapped(Address address) {
  return os::for_each_cached(Range::sized(address, 1), [](Range) {});
}

// 32 MiB of blocks, of which one in each unit stays.
struct Thinned {
  static constexpr std::size_t kSize = 1024;

  Thinned() {
    page_heap.release_down_to(0);
    std::vector<void*> blocks(32 * kMiB / kSize);
    for (void*& block : blocks) block = std::memset(allocate(kSize), 7, kSize);
    for (void* block : blocks) {
      address_of(block) % kUnitSize == 5 * kSize ? kept.push_back(block) : deallocate(block);
    }
    flush_this_thread();
  }
  Thinned(const Thinned&) = delete;
  ~Thinned() {
    for (void* block : kept) {
      CHECK(is_filled_with(Range::sized(address_of(block), kSize), 7));
      deallocate(block);
    }
  }

  [[nodiscard]] std::size_t resident_pages_per_block() const {
    std::size_t bytes = 0;
    for (void* block : kept) bytes += resident_in(page_map.at(address_of(block)).span().memory());
    return divide_up(bytes / kPageSize, kept.size());
  }

  std::vector<void*> kept;
};

TEST_CASE_FIXTURE(EmptyHeap, "free pages inside spans are released once they have lain idle") {
  const Thinned heap;
  scavenge();
  CHECK(heap.resident_pages_per_block() == kUnitSize / kPageSize);
  scavenge();
  CHECK(heap.resident_pages_per_block() == 1);
}

TEST_CASE_FIXTURE(EmptyHeap, "trimming releases them at once, and says whether it found any") {
  const Thinned heap;
  CHECK(trim(0));
  CHECK(heap.resident_pages_per_block() == 1);
  CHECK_FALSE(trim(0));
}

TEST_CASE_FIXTURE(EmptyHeap, "the records of spans are released, and serve again afterwards") {
  std::vector<void*> blocks(32 * kMiB / kMinAlignment);
  Span* record = nullptr;
  for (int round = 0; round < 3; ++round) {
    for (void*& block : blocks) block = allocate(kMinAlignment);
    if (round == 0) record = &page_map.at(address_of(blocks[blocks.size() / 2])).span();
    for (void* block : blocks) deallocate(block);
    flush_this_thread();
    exact_usage();
    release_unused_records();
    release_unused_records();
    CHECK(resident_in(Range::sized(address_of(record), 1)) == 0);
    span_needs_attention(*record);  // As a late free would.
  }
  CHECK(invalid_frees() == 0);
}

TEST_CASE_FIXTURE(EmptyHeap, "memory that was released too early is kept the next time") {
  const auto dirty_after_a_turn = [] {
    deallocate(allocate(256 * kMiB));
    return page_heap.dirty_bytes();
  };
  page_heap.release_down_to(0);
  page_heap.expect_idle_releases();
  CHECK(dirty_after_a_turn() < 100 * kMiB);
  CHECK(dirty_after_a_turn() >= 256 * kMiB);
  for (int second = 0; second < 80; ++second) page_heap.release_unused();
  CHECK(page_heap.dirty_bytes() == 0);
}

TEST_CASE_FIXTURE(EmptyHeap, "zeros are written only over pages that are resident") {
  constexpr std::size_t kSize = 2 * kMiB;
  for (const std::size_t touched : {kPageSize, kSize}) {
    page_heap.release_down_to(0);
    const Range first = page_heap.take({.units = kSize / kUnitSize});
    std::memset(pointer_to(first.start), 1, touched);
    page_heap.give(first);
    const Range second = page_heap.take({.units = kSize / kUnitSize, .zeroed = true});
    REQUIRE(second == first);
    CHECK(resident_in(second) == touched);
    CHECK(is_filled_with(second, 0));
    page_heap.give(second);
  }
}

TEST_CASE_FIXTURE(EmptyHeap, "under a limit on addresses, free chunks are unmapped until needed") {
  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_DATA, &before) == 0);
  const rlimit limited{std::min<rlim_t>(before.rlim_max, rlim_t{1} << 60), before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_DATA, &limited) == 0);
  for (int round = 0; round < 2; ++round) {
    auto* block = static_cast<char*>(allocate(200 * kMiB));
    block[100 * kMiB] = 1;
    deallocate(block);
    CHECK_FALSE(is_mapped(address_of(block) + 100 * kMiB));
  }
  REQUIRE(setrlimit(RLIMIT_DATA, &before) == 0);
  deallocate(allocate(200 * kMiB));
}

}  // namespace
}  // namespace gleaner::heap
