// From the allocator's choice of blocks to the sums for a site.
#include <cmath>
#include <map>
#include <set>

#include "scanner/leaks/sites.h"
#include "scanner/mark/marker.h"
#include "scanner/sweeper.h"
#include "scanner/world/process_files.h"
#include "tests/unit/heap/test_heap.h"

namespace gleaner::leaks {
namespace {

using Fate = Tracked::Fate;
using Blocks = std::vector<void*>;

constinit scanner::MarkTable table;
constinit heap::PageSet dirty;
constinit std::size_t freed_later = 0;
constinit Tracker tracker{[](const Tracked& lost) { freed_later += lost.samples; }};

void whiten() {
  REQUIRE(tracker.whiten([](auto make_old) { return table.whiten_heap(make_old); }));
}

void finish_cycle(const Blocks& roots, bool confirmed = true) {
  const std::atomic<bool> give_up = false;
  scanner::Marker marker(table, give_up);
  marker.aim(false);
  marker.scan(Range::sized(address_of(roots.data()), roots.size() * sizeof(void*)));
  REQUIRE(marker.trace(dirty) == scanner::Marker::Result::kDone);
  tracker.judge(table, confirmed);
  tracker.settle(Fate::kLost);
  if (confirmed) sweep(table, scanner::Disposal::kMarkLeaked);
  table.clear();
  tracker.review_lost();
}

void collect(const Blocks& roots = {}) {
  whiten();
  finish_cycle(roots);
}

// Its blocks are all zeros, and are freed when it ends.
class SampledHeap : public heap::EmptyHeap {
 public:
  SampledHeap() {
    REQUIRE(world::process_files.open());
    freed_later = 0;
  }
  ~SampledHeap() {
    for (void* block : blocks_) heap::deallocate(block);
    collect();
    CHECK(tracker.all().empty());
    heap::policy.chance_per_byte.set(0);
  }

  static void start(std::size_t interval) { REQUIRE(sampling::start_sampling(interval).empty()); }
  void* make(std::size_t bytes) { return *blocks_.insert(heap::allocate_zeroed(bytes)).first; }
  void release(void* block) {
    blocks_.erase(block);
    heap::deallocate(block);
  }

 private:
  std::set<void*> blocks_;
};

// Sites are told apart by the size that they ask for.
std::map<std::size_t, double> estimated_blocks_by_size() {
  std::map<std::size_t, double> blocks;
  for (const Tracked& tracked : tracker.all()) {
    blocks[std::lround(tracked.bytes / tracked.blocks)] += tracked.blocks;
  }
  return blocks;
}

TEST_CASE("gaps between samples are geometric") {
  constexpr int kDraws = 200'000;
  for (const double chance : {0.001, 0.05, 0.5, 1.0}) {
    for (const std::uint32_t trials : {1U, 8U, 255U}) {
      double failures = 0;
      double successes = 0;
      for (int draw = 0; draw < kDraws; ++draw) {
        const std::uint32_t passed = heap::failures_before_success(chance * heap::kCertain, trials);
        failures += passed;
        successes += passed < trials ? 1 : 0;
      }
      const double expected = (failures + successes) * chance;
      CHECK(std::abs(successes - expected) <= 6 * std::sqrt(expected));
    }
  }
}

TEST_CASE_FIXTURE(SampledHeap, "estimates are unbiased whichever way a site gets its slots") {
  constexpr int kTurns = 60'000;
  constexpr double kOneIn = 16;
  start(64 * kOneIn);
  bool scrubs = false;
  SUBCASE("plain") {}
  SUBCASE("while every take is scrubbed") { scrubs = true; }
  if (scrubs) heap::policy.classes[heap::size_class_of(64)].scrub.set(heap::Scrub::kAlways);

  // A turn takes four slots of a window of 64, so each site always has the same places in it. Only
  // 62 takes from the recent frees.
  for (int turn = 0; turn < kTurns; ++turn) {
    make(63);
    heap::deallocate(heap::allocate(61));
    make(62);
    make(60);
    make(59);
  }
  collect();

  const std::map<std::size_t, double> blocks = estimated_blocks_by_size();
  CHECK_FALSE(blocks.contains(61));
  for (const std::size_t size : {59, 60, 62, 63}) {
    CHECK(std::abs(blocks.at(size) - kTurns) < 6 * std::sqrt(kTurns * kOneIn));
  }
}

TEST_CASE_FIXTURE(SampledHeap, "estimates are unbiased for blocks near the interval in size") {
  constexpr int kTurns = 4000;
  start(kMiB);
  for (const std::size_t size : {100 * kKiB, 300 * kKiB, 2 * kMiB}) {
    double blocks = 0;
    for (int turn = 0; turn < kTurns; ++turn) {
      void* block = heap::allocate(size);
      whiten();
      table.clear();
      for (const Tracked& tracked : tracker.all()) {
        blocks += tracked.block == address_of(block) ? tracked.blocks : 0;
      }
      heap::deallocate(block);
    }
    const double passed_over = std::max(static_cast<double>(kMiB) / size - 1, 0.0);
    CHECK(std::abs(blocks - kTurns) <= 6 * std::sqrt(kTurns * passed_over));
  }
}

TEST_CASE_FIXTURE(SampledHeap, "a sample does not pass to the next block in its slot") {
  start(1);
  void* const first = make(100);
  const auto replace_unsampled = [&] {
    release(first);
    REQUIRE(make(101) == first);
    heap::find_live_block(address_of(first)).state->set(heap::State::kNew);
  };
  SUBCASE("before its first cycle") {
    replace_unsampled();
    collect();
  }
  SUBCASE("between cycles") {
    collect({first});
    replace_unsampled();
    collect();
  }
  SUBCASE("within a cycle") {
    whiten();
    replace_unsampled();
    REQUIRE(tracker.whiten([](auto make_old) { return table.whiten_new_blocks(make_old); }));
    finish_cycle({});
  }
  CHECK(heap::state_of(address_of(first)) == heap::State::kLeaked);
  CHECK(tracker.all().empty());
}

TEST_CASE_FIXTURE(SampledHeap, "a block that is resized within a cycle keeps its new sample") {
  start(1);
  void* const block = make(4 * kMiB);
  whiten();
  REQUIRE(heap::reallocate(block, 2 * kMiB) == block);
  REQUIRE(tracker.whiten([](auto make_old) { return table.whiten_new_blocks(make_old); }));
  finish_cycle({});
  collect();
  CHECK(estimated_blocks_by_size() == std::map<std::size_t, double>{{2 * kMiB, 1}});
}

TEST_CASE_FIXTURE(SampledHeap, "only a confirmed cycle calls a block lost, and not for ever") {
  start(1);
  void* const block = make(100);
  whiten();
  finish_cycle({}, false);
  CHECK(tracker.all()[0].fate == Fate::kUnproven);
  collect();
  CHECK(tracker.all()[0].fate == Fate::kLost);

  collect({block});
  CHECK_FALSE(tracker.all()[0].is_lost());
  collect();
  CHECK((tracker.all()[0].is_lost() && tracker.all()[0].came_back));

  release(block);
  tracker.review_lost();
  CHECK(tracker.all().empty());
  CHECK(freed_later == 1);
}

TEST_CASE_FIXTURE(SampledHeap, "samples stay few in a program that never runs a cycle") {
  start(1);
  Random random(1);
  Blocks slots(100);
  std::size_t most = 0;
  for (int turn = 0; turn < 50'000; ++turn) {
    void*& slot = slots[random.below(slots.size())];
    release(slot);
    slot = make(random.between(1, 2000));
    most = std::max(most, sampling::waiting_samples());
  }
  CHECK(most <= 1024);
  collect(slots);
  CHECK(tracker.all().size() == slots.size());
}

TEST_CASE_FIXTURE(SampledHeap, "lost samples stay few, and their sums exact") {
  start(1);
  constexpr std::size_t kRounds = 6;
  constexpr std::size_t kEach = 10'000;
  make(500);
  for (std::size_t round = 0; round < kRounds; ++round) {
    for (std::size_t turn = 0; turn < kEach; ++turn) make(30);
    collect();
    CHECK(tracker.all().size() <= Tracker::kMostLost);
  }
  CHECK(estimated_blocks_by_size() ==
        std::map<std::size_t, double>{{30, kRounds * kEach}, {500, 1}});
}

TEST_CASE("calibration follows the sweep's count, as far as chance explains the difference") {
  const auto factor = [](std::size_t exact, int samples, double weight) {
    Calibration calibration;
    calibration.add_exact(1, exact);
    Tracked lost{};
    lost.blocks = weight;
    lost.samples = lost.size_class = 1;
    for (int sample = 0; sample < samples; ++sample) calibration.add_sample(lost);
    return calibration.factor(1);
  };
  CHECK(factor(11'000, 100, 100) == doctest::Approx(1.1));
  CHECK(factor(1, 1, 1000) == doctest::Approx(0.001));
  CHECK(factor(1'000'000, 100, 100) < 1.5);
  CHECK(factor(105, 100, 1) == 1);
  CHECK(factor(100, 0, 1) == 1);
}

}  // namespace
}  // namespace gleaner::leaks
