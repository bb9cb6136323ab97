// What a mark finds, against the verifier and against a model.
#include <map>
#include <set>

#include "lib/heap/round_sizes.h"
#include "scanner/mark/exactness.h"
#include "tests/unit/scanner/test_cycle.h"

namespace gleaner::scanner::testing {
namespace {

TEST_CASE_FIXTURE(TestHeap, "a pointer to any part of a block keeps that block and no other") {
  for (heap::SizeClass size_class = 1; size_class <= heap::kLargeClass; ++size_class) {
    CAPTURE(size_class);
    const std::size_t bytes = heap::kShapes[size_class - 1].size + 1;
    const std::array blocks{make(bytes), make(bytes), make(bytes), make(bytes), make(bytes)};
    const Address middle = blocks[2].start + bytes / 2;

    const Tally tally = collect({blocks[0].end - 1, middle | ~cpu::kAddressMask, blocks[4].start},
                                Disposal::kReclaim);

    for (std::size_t at = 0; at < blocks.size(); ++at) CHECK(survives(blocks[at]) == (at % 2 == 0));
    CHECK(tally.reached == 3 * blocks[0].size());
    CHECK(tally.lost == 2 * blocks[0].size());
    for (const int at : {0, 2, 4}) release(blocks[at]);
  }
}

TEST_CASE_FIXTURE(TestHeap,
                  "only an odd pointer deep into a block, amid noise, passes for chance") {
  for (const bool ignores : {false, true}) {
    missed_pointer_does_harm = !ignores;
    Random random(1);
    const Range noise = make(4096);
    for (Address at = noise.start; at < noise.end; ++at) *pointer_to<char>(at) = random.below(256);
    const Range zeros = make(4096);
    const auto held_from = [](Address at, std::size_t offset, Address tag) {
      const Range block = make(2000);
      const Address word = block.start + offset + (tag << 48);
      std::memcpy(pointer_to(at), &word, sizeof word);
      return block;
    };
    const std::array by_chance{held_from(noise.start + 501, 256, 0xabcd),
                               held_from(noise.start + 1024, 256, 0xabcd)};
    const std::array real{held_from(noise.start + 1504, 256, 0),
                          held_from(noise.start + 2501, 255, 0xabcd),
                          held_from(zeros.start + 501, 256, 0xabcd)};

    collect({noise.start, zeros.start});

    for (const Range block : by_chance) CHECK(survives(block) != ignores);
    for (const Range block : real) CHECK(survives(block));
  }
}

TEST_CASE_FIXTURE(TestHeap, "an address minus its size keeps a segment, whatever lies before it") {
  heap::policy.padding = heap::kPaddingFrom<0>;
  for (std::size_t size = 16; size <= 2 * kMiB; size *= 2) {
    for (const std::size_t neighbour : {std::size_t{8}, 3 * kKiB, 300 * kKiB}) {
      INFO(size, " bytes after blocks of ", neighbour);
      heap::flush_this_thread();
      heap::page_heap.release_down_to(0);
      make(neighbour);
      // The first slot of a span, and the third.
      const Range first = make(size);
      make(size);
      const std::array segments{first, make(size)};
      TestCycle cycle;
      cycle.marker.aim(true);
      for (const Range segment : segments) cycle.mark({0, segment.start - size, 0});
      sweep(table, Disposal::kReclaim);
      for (const Range segment : segments) {
        CHECK(survives(segment));
        release(segment);
      }
    }
  }
}

namespace {

// Marks from a block that begins with these words, and says whether `segment` is still white.
bool is_lost_by(const Roots& words, Range segment) {
  const Range holder = make(20 * sizeof(Address));
  std::ranges::copy(words, pointer_to<Address>(holder.start));
  TestCycle cycle;
  cycle.marker.aim(true);
  cycle.mark({holder.start});
  return table.at(segment.start).is_white(segment.start);
}

}  // namespace

TEST_CASE_FIXTURE(TestHeap,
                  "every shape of a table keeps a small segment, and other words do not") {
  heap::policy.padding = heap::kPaddingFrom<0>;
  make(64);
  const Range segment = make(64);
  const Address value = segment.start - 64;
  const Address other = make(500).start;
  const Address first = make(64).start;

  CHECK_FALSE(is_lost_by({make(32).start - 32, value, other}, segment));
  CHECK_FALSE(is_lost_by({0, value, make(128).start - 128, other}, segment));
  CHECK_FALSE(is_lost_by({0, value, 0, 0, make(512).start - 512, other}, segment));
  // SWI-Prolog's first entries lead into the block that holds the table.
  CHECK_FALSE(is_lost_by({other, other, other, value}, segment));
  // oneTBB's short table.
  CHECK_FALSE(is_lost_by({first, first, value, 2, 5}, segment));
  CHECK_FALSE(is_lost_by({first, value, 0, 1, 3}, segment));

  CHECK(is_lost_by({0, value, 0, 0, other}, segment));
  CHECK(is_lost_by({other, value, 1}, segment));
  CHECK(is_lost_by({first, value, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}, segment));
}

TEST_CASE_FIXTURE(TestHeap, "a segment whose elements are aligned to cache lines is kept") {
  heap::policy.padding = heap::kPaddingFrom<0>;
  for (const std::size_t size : {128, 256, 512, 1024}) {
    for (int slot = 0; slot < 2; ++slot) {
      const Address segment = address_of(heap::allocate_aligned(size, 128));
      CHECK_FALSE(is_lost_by({0, segment - size}, heap::block_around(segment)));
    }
  }
}

TEST_CASE_FIXTURE(TestHeap, "a block's pointer into itself keeps the next one only in a table") {
  heap::policy.padding = heap::kPaddingFrom<0>;
  constexpr std::size_t kSize = 512;
  const Range holder = make(kSize);
  const Range next = make(kSize);
  const Address value = next.start - kSize;
  REQUIRE(heap::block_around(holder.start).contains(value));
  const auto is_lost_by_own = [&](const Roots& words) {
    std::ranges::copy(words, pointer_to<Address>(holder.start));
    TestCycle cycle;
    cycle.marker.aim(true);
    cycle.mark({holder.start});
    return table.at(next.start).is_white(next.start);
  };
  // As a short string has it.
  CHECK(is_lost_by_own({0, value, 11}));
  CHECK_FALSE(is_lost_by_own({0, value, 0}));
  CHECK_FALSE(is_lost_by_own({make(kSize / 2).start - kSize / 2, value, 11}));
  CHECK_FALSE(is_lost_by({holder.start, value, 11}, next));
}

TEST_CASE_FIXTURE(TestHeap, "an ordinary pointer that lies a large block's size below it is told") {
  heap::policy.padding = heap::kPaddingFrom<0>;
  std::construct_at(&heap::round_sizes);
  constexpr std::size_t kSize = 7 * heap::kUnitSize;
  const Address other = make(500).start;
  // Both come from the one dirty run, whichever chunks the heap would choose for new memory.
  heap::page_heap.release_down_to(0);
  release(make(3 * kSize));
  const Range below = make(kSize - 1);
  const Range segment = make(kSize + 8);
  REQUIRE(below.start == segment.start - kSize);

  // No block of that size has been asked for.
  CHECK(is_lost_by({0, below.start, 0}, segment));

  const Address first = make(kSize).start;
  CHECK(is_lost_by({other, below.start, 0}, segment));
  CHECK(is_lost_by({0, below.start, other}, segment));
  CHECK_FALSE(is_lost_by({0, below.start, 0}, segment));
  for (const bool harm : {true, false}) {
    missed_pointer_does_harm = harm;
    CHECK(is_lost_by({12345, below.start, 6789}, segment) != harm);
  }
  CHECK_FALSE(is_lost_by({first, below.start, 0}, segment));
  CHECK_FALSE(is_lost_by({make(kSize / 2).start - kSize / 2, below.start, other}, segment));
  CHECK_FALSE(is_lost_by({other, below.start, make(2 * kSize).start - 2 * kSize}, segment));
}

TEST_CASE_FIXTURE(TestHeap, "a long ring lives by one root, and dies without it") {
  Ranges ring(50'000);
  for (Range& node : ring) node = make(24);
  Random random(1);
  for (std::size_t at = 1; at < ring.size(); ++at) std::swap(ring[at], ring[random.below(at + 1)]);
  for (std::size_t at = 0; at < ring.size(); ++at) {
    store(ring[at].start, ring[(at + 1) % ring.size()].start);
  }
  const std::size_t bytes = ring.size() * ring[0].size();

  CHECK(collect({ring[0].start}, Disposal::kCountOnly).reached == bytes);
  {
    // A marker that is stopped again and again goes on where it was.
    TestCycle cycle;
    cycle.give_up = true;
    cycle.marker.scan(memory_of({ring[0].start}));
    int stops = 0;
    while (!drain(cycle.marker)) ++stops;
    CHECK(stops > 0);
    CHECK(sweep(table, Disposal::kReclaim).lost == 0);
  }
  CHECK(collect({}).lost == bytes);
}

TEST_CASE_FIXTURE(TestHeap, "exactly the reachable blocks of a random graph survive") {
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Ranges blocks(1500);
    std::map<Address, Range> by_end;
    for (Range& block : blocks) {
      block = make(any_magnitude(random, one_in(random, 150) ? kMiB : 2 * kKiB));
      by_end[block.end] = block;
    }
    const auto any_pointer = [&] {
      const Range target = pick(random, blocks);
      return target.start + random.below(target.size());
    };
    for (std::size_t edge = 0; edge < 1500 + seed * 500; ++edge) {
      const Range from = pick(random, blocks);
      store(from.start + random.below(from.size() - cpu::kPointerBytes + 1), any_pointer());
    }
    Roots roots(20);
    for (Address& root : roots) root = any_pointer();

    std::set<Address> reachable;
    for (Ranges to_scan{memory_of(roots)}; !to_scan.empty();) {
      const Range memory = to_scan.back();
      to_scan.pop_back();
      for (Address at = memory.start; at + cpu::kPointerBytes <= memory.end; ++at) {
        Address pointer = 0;
        std::memcpy(&pointer, pointer_to(at), cpu::kPointerBytes);
        const auto found =
            pointer != 0 ? by_end.upper_bound(pointer &= cpu::kAddressMask) : by_end.end();
        if (found == by_end.end() || !found->second.contains(pointer)) continue;
        if (reachable.insert(found->second.start).second) to_scan.push_back(found->second);
      }
    }

    collect(roots);

    CHECK(reachable.size() < blocks.size());
    for (const Range block : blocks) REQUIRE(survives(block) == reachable.contains(block.start));
    collect({});
  }
}

TEST_CASE_FIXTURE(TestHeap, "a pointer is found across every edge at which a scan is cut") {
  const Range holder = make(kMiB + kPageSize);
  for (const std::size_t edge : {kKiB, kPageSize, heap::kUnitSize, 512 * kKiB}) {
    for (std::size_t before = 0; before <= cpu::kPointerBytes; ++before) {
      const Range target = make(24);
      store(holder.start + edge - before, target.start);
      TestCycle cycle;
      cycle.mark({holder.start});
      sweep(table, Disposal::kReclaim);
      CHECK_MESSAGE(survives(target), before, " bytes before ", edge);
    }
  }
}

TEST_CASE_FIXTURE(TestHeap, "a block that the program has made unreadable is still traced") {
  const Range holder = make(300 * kKiB);
  const Range target = make(24);
  store(holder.start + 8, target.start);
  REQUIRE(heap::custom_pages.add(holder));
  REQUIRE(os::protect(holder, PROT_NONE));
  CHECK(collect({holder.start}).lost == 0);
  CHECK(collect({}).lost == holder.size() + target.size());
}

#ifndef __SANITIZE_THREAD__  // It cannot follow threads that glibc did not start.
TEST_CASE_FIXTURE(TestHeap, "several threads mark exactly what one does") {
  Random random(7);
  Ranges blocks(60'000);
  for (Range& block : blocks) block = make(16 + any_magnitude(random, 600));
  blocks.push_back(make(8 * kMiB));
  for (std::size_t edge = 0; edge < 2 * blocks.size(); ++edge) {
    const Range from = one_in(random, 100) ? blocks.back() : pick(random, blocks);
    store(from.start + random.below(from.size() / 8) * 8, pick(random, blocks).start);
  }
  const Roots roots{blocks.back().start};
  const std::size_t alone = collect(roots, Disposal::kCountOnly).reached;
  CHECK(alone > 10 * kMiB);

  for (std::size_t threads = 2; threads <= 6; ++threads) {
    TestCycle cycle;
    cycle.marker.scan(memory_of(roots));
    if (threads % 2 == 0) REQUIRE(dirty.add(heap::heap_range()));
    const auto wanted = [&] { return threads; };
    const Marker::Help help{wanted, 0};
    REQUIRE(cycle.marker.trace(dirty, kForever, &help) == Marker::Result::kDone);
    CHECK(cycle.marker.helpers_cpu() > 0);
    CHECK(missed_from(roots) == 0);
    CHECK(sweep(table, Disposal::kCountOnly).reached == alone);
  }
}
#endif

}  // namespace
}  // namespace gleaner::scanner::testing
