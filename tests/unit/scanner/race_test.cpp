// Marking and sweeping beside threads that allocate and free.
#include <barrier>
#include <thread>

#include "tests/unit/scanner/test_cycle.h"

namespace gleaner::scanner::testing {
namespace {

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
}  // namespace gleaner::scanner::testing
