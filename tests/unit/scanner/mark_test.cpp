// Mark and sweep from explicit roots, against the verifier and against a model.
#include <barrier>
#include <map>
#include <set>
#include <thread>

#include "scanner/mark/exactness.h"
#include "scanner/mark/marker.h"
#include "scanner/mark/verifier.h"
#include "scanner/sweeper.h"
#include "scanner/world/process_files.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::scanner {
namespace {

using heap::State;
using heap::state_of;
using Roots = std::vector<Address>;

constinit MarkTable table;
constinit heap::PageSet dirty;

Range memory_of(const Roots& roots) {
  return Range::sized(address_of(roots.data()), roots.size() * sizeof(Address));
}

bool drain(Marker& marker) { return marker.trace(dirty) == Marker::Result::kDone; }

// The steps of cycle.h, one at a time. It begins by whitening the heap.
struct TestCycle {
  TestCycle() {
    REQUIRE(table.whiten_heap());
    marker.aim(false);
  }
  TestCycle(const TestCycle&) = delete;
  ~TestCycle() { table.clear(); }

  void mark(const Roots& roots) {
    marker.scan(memory_of(roots));
    REQUIRE(drain(marker));
  }
  void rescan(Range written) {
    REQUIRE(dirty.add(written));
    REQUIRE(drain(marker));
    CHECK_FALSE(dirty.overlaps(written));
  }

  std::atomic<bool> give_up = false;
  Marker marker{table, give_up};
};

Address missed_from(const Roots& roots) {
  return find_missed_block(table, [&](roots::Scan scan) { scan(memory_of(roots)); });
}

Tally collect(const Roots& roots, Disposal disposal = Disposal::kPoisonAndReclaim) {
  TestCycle cycle;
  cycle.mark(roots);
  CHECK(missed_from(roots) == 0);
  return sweep(table, disposal);
}

// Leaves it to the collector to clear up.
struct TestHeap : heap::EmptyHeap {
  TestHeap() { REQUIRE(world::process_files.open()); }
  ~TestHeap() {
    if (table.whiten_heap()) sweep(table, Disposal::kReclaim);
    table.clear();
  }
};

// The whole slot, with no pointer in it.
Range make(std::size_t bytes) {
  const Range slot = heap::block_around(address_of(heap::allocate(bytes)));
  std::memset(pointer_to(slot.start), 0, slot.size());
  return slot;
}
void store(Address where, Address pointer) {
  std::memcpy(pointer_to(where), &pointer, cpu::kPointerBytes);
}
void release(Range block) { heap::deallocate(pointer_to(block.start)); }
bool survives(Range block) { return heap::is_live(state_of(block.start)); }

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
  heap::policy.pad_from = 0;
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
      cycle.mark({0, segments[0].start - size, 0, 0, segments[1].start - size, 0});
      sweep(table, Disposal::kReclaim);
      for (const Range segment : segments) {
        CHECK(survives(segment));
        release(segment);
      }
    }
  }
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

// Threads replace the blocks in a shared table, whoever allocated them. They pause only while the
// table is scanned. The collector repeats its step for as long as they run, to overlap with them.
class Race {
 public:
  // A collector that only marks leaks is not shown the table: that must do no harm.
  explicit Race(bool reclaims) : reclaims_(reclaims) {}

  // Returns the bytes that were found lost.
  std::size_t run() {
    std::array<std::jthread, kThreads> threads;
    for (int at = 0; at < kThreads; ++at) threads[at] = std::jthread([this, at] { mutate(at); });
    std::size_t lost = 0;
    for (int round = 0; round < kRounds; ++round) {
      beside_the_threads([] {
        table.clear();
        CHECK(table.whiten_heap());
      });
      Marker marker(table, never_);
      marker.aim(false);
      if (reclaims_) marker.scan(Range::sized(address_of(&blocks_), sizeof blocks_));
      beside_the_threads([&] {
        drain(marker);
        lost += sweep(table, reclaims_ ? Disposal::kPoisonAndReclaim : Disposal::kMarkLeaked).lost;
      });
    }
    table.clear();
    for (std::size_t place = 0; place < blocks_.size(); ++place) replace(place, 0, false);
    return lost;
  }

  std::atomic<int> damaged = 0;

 private:
  static constexpr int kThreads = 3;
  static constexpr int kRounds = 100;

  template <typename Step>
  void beside_the_threads(Step step) {
    running_ = kThreads;
    phase_.arrive_and_wait();
    do {
      step();
      std::this_thread::yield();
    } while (running_ > 0);
    phase_.arrive_and_wait();
  }

  void mutate(std::uint64_t seed) {
    Random random(seed);
    for (int phase = 0; phase < 2 * kRounds; ++phase) {
      phase_.arrive_and_wait();
      for (int step = 0; step < 500; ++step) {
        const std::size_t place = random.below(blocks_.size());
        void* block = heap::allocate(any_magnitude(random, one_in(random, 20) ? 400 * kKiB : kKiB));
        std::memset(block, fill_for(place), heap::usable_size(block));
        replace(place, address_of(block), reclaims_ && one_in(random, 4));
      }
      if (one_in(random, 4)) heap::flush_this_thread();
      --running_;
      phase_.arrive_and_wait();
    }
  }

  void replace(std::size_t place, Address block, bool leak) {
    void* old = pointer_to(blocks_[place].exchange(block));
    if (old == nullptr) return;
    const Range memory = Range::sized(address_of(old), heap::usable_size(old));
    if (memory.empty() || !heap::is_filled_with(memory, fill_for(place))) ++damaged;
    if (!leak) heap::deallocate(old);
  }

  static int fill_for(std::size_t place) { return 1 + place % (kPoison - 1); }

  const bool reclaims_;
  const std::atomic<bool> never_ = false;
  std::array<std::atomic<Address>, 1000> blocks_{};
  std::atomic<int> running_ = 0;
  std::barrier<> phase_{kThreads + 1};
};

TEST_CASE_FIXTURE(TestHeap, "reclaiming beside busy threads takes none of their blocks") {
  Race race(true);  // Defends [white-and-old] and [span-before-page].
  CHECK(race.run() > 0);
  CHECK(race.damaged == 0);
  CHECK(invalid_frees() == 0);
}

TEST_CASE_FIXTURE(TestHeap, "blocks that are taken for leaks as threads free them are all freed") {
  Race race(false);
  CHECK(race.run() > 0);
  CHECK(race.damaged == 0);
  CHECK(invalid_frees() == 0);
  CHECK(heap::exact_usage() == 0);
}

}  // namespace
}  // namespace gleaner::scanner
