// What the program does between the steps of a cycle, and what the sweep makes of it.
#include "tests/unit/scanner/test_cycle.h"

namespace gleaner::scanner::testing {
namespace {

TEST_CASE_FIXTURE(TestHeap, "a slot reused during the cycle is not garbage [white-and-old]") {
  for (const std::size_t bytes : {std::size_t{40}, 20 * kKiB, 300 * kKiB}) {
    CAPTURE(bytes);
    heap::flush_this_thread();
    heap::page_heap.release_down_to(0);
    const Range first = make(bytes);
    TestCycle cycle;
    cycle.mark({});
    release(first);
    const Range second = make(bytes);
    REQUIRE(second == first);

    CHECK(sweep(table, Disposal::kPoisonAndReclaim).lost == 0);

    CHECK(survives(second));
    CHECK(heap::is_filled_with(second, 0));
    release(second);
  }
}

TEST_CASE_FIXTURE(TestHeap, "the verifier reports a block that only a rescan then finds") {
  for (const std::size_t bytes : {3 * kPageSize, 600 * kKiB}) {
    for (const bool holder_is_new : {false, true}) {
      // The pointer straddles two pages, and either may be the one that was written.
      for (const std::size_t written : {0, 1}) {
        INFO(bytes, " bytes, new: ", holder_is_new, ", page ", written);
        Range holder = holder_is_new ? Range{} : make(bytes);
        const std::array hidden{make(24), make(500)};
        const std::array garbage{make(24), make(24)};
        store(hidden[0].start, hidden[1].start);
        store(garbage[0].start, garbage[1].start);
        TestCycle cycle;
        cycle.mark({holder.start});
        if (holder_is_new) holder = make(bytes);
        store(holder.start + kPageSize - 3, hidden[0].start);
        CHECK(missed_from({holder.start}) == hidden[0].start);

        cycle.rescan(garbage[0]);  // White blocks on a dirty page are no roots.
        cycle.rescan(Range::sized(holder.start + written * kPageSize, 1));

        CHECK(missed_from({holder.start}) == 0);
        sweep(table, Disposal::kReclaim);
        CHECK((survives(holder) && survives(hidden[0]) && survives(hidden[1])));
        CHECK_FALSE((survives(garbage[0]) || survives(garbage[1])));
      }
    }
  }
}

TEST_CASE_FIXTURE(TestHeap, "a rescan goes on after a large block whose record was recycled") {
  Range large;
  Range holder;
  while (holder.start != large.end || holder.start % Tracer::kSlice == 0) {
    large = std::exchange(holder, make(300 * kKiB));
  }
  const Range target = make(24);
  TestCycle cycle;
  cycle.mark({holder.start});
  store(holder.start, target.start);

  // As the marker finds it if the block is freed, and another allocated, just after the lookup.
  heap::Span& record = heap::page_map.at(large.start).span();
  record.start += 64 * kMiB;
  cycle.rescan(Range::sized(holder.start - kPageSize, 2 * kPageSize));
  record.start = large.start;

  sweep(table, Disposal::kReclaim);
  CHECK(survives(target));
}

TEST_CASE_FIXTURE(TestHeap, "a leak is counted once, stays whole, and can come back") {
  const std::array blocks{make(40), make(40), make(40)};
  store(blocks[0].start, blocks[1].start);
  CHECK(collect({}, Disposal::kCountOnly).lost == 3 * blocks[0].size());
  CHECK(survives(blocks[0]));
  CHECK(collect({}, Disposal::kMarkLeaked).lost == 3 * blocks[0].size());
  CHECK(collect({}, Disposal::kMarkLeaked).lost == 0);
  CHECK(state_of(blocks[0].start) == State::kLeaked);

  collect({blocks[0].start}, Disposal::kMarkLeaked);
  heap::counters.returned_blocks.set(0);
  release(blocks[2]);

  CHECK((survives(blocks[0]) && survives(blocks[1])));
  CHECK(heap::counters.returned_blocks.get() == 1);
  CHECK(invalid_frees() == 0);
}

TEST_CASE_FIXTURE(TestHeap, "a leak beside a custom page is reclaimed once the page is plain") {
  const Range block = make(40);
  REQUIRE(heap::custom_pages.add(block));
  CHECK(collect({}, Disposal::kReclaim).lost == block.size());
  CHECK(state_of(block.start) == State::kLeaked);

  heap::custom_pages.remove(block);

  CHECK(collect({}, Disposal::kReclaim).lost == 0);
  CHECK(state_of(block.start) <= State::kReclaimed);
}

TEST_CASE_FIXTURE(TestHeap, "freeing a reclaimed block is noticed, even once its span has gone") {
  const Range small = make(40);
  const Range large = make(300 * kKiB);
  collect({});
  CHECK(heap::is_filled_with(small, kPoison));
  release(small);
  release(large);
  CHECK(heap::counters.reclaimed_then_freed.get() == 2);
}

TEST_CASE_FIXTURE(TestHeap, "blocks that die within a cycle go with it [whitened-after-clean]") {
  for (const std::size_t bytes : {std::size_t{40}, 20 * kKiB, 300 * kKiB, 5 * kMiB}) {
    CAPTURE(bytes);
    const Range holder = make(bytes);
    const Range reused = make(bytes);
    TestCycle cycle;
    cycle.mark({holder.start, reused.start});
    release(reused);
    const std::array fresh{make(bytes), make(bytes), make(bytes)};
    store(holder.start, fresh[1].start);
    store(fresh[1].start, fresh[2].start);
    store(fresh[0].start, fresh[2].start);

    REQUIRE(table.whiten_new_blocks());
    cycle.marker.aim(false);
    const Range latest = make(bytes);
    cycle.rescan(holder);

    CHECK(missed_from({holder.start}) == 0);
    CHECK(sweep(table, Disposal::kReclaim).lost == fresh[0].size());
    CHECK_FALSE(survives(fresh[0]));
    for (const Range block : {holder, fresh[1], fresh[2], latest}) {
      CHECK(survives(block));
      release(block);
    }
  }
}

TEST_CASE_FIXTURE(TestHeap, "a block that turned new in place is not whitened again") {
  const Range resized = make(kMiB);
  const Range pinned = make(40);
  TestCycle cycle;
  cycle.mark({resized.start, pinned.start});
  REQUIRE(heap::reallocate(pointer_to(resized.start), kMiB / 2) == pointer_to(resized.start));
  heap::set_pinned(pinned.start, true);
  heap::set_pinned(pinned.start, false);

  REQUIRE(table.whiten_new_blocks());

  sweep(table, Disposal::kReclaim);
  CHECK((survives(resized) && survives(pinned)));
}

}  // namespace
}  // namespace gleaner::scanner::testing
