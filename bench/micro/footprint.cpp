// Memory that an idle program still holds. These report a size, not a time.
#include <chrono>
#include <fstream>
#include <latch>
#include <new>
#include <thread>
#include <utility>
#include <vector>

#include "bench/micro/live_set.h"

namespace bench {
namespace {

void report_resident(State& state) {
  std::size_t mapped = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  state.counters["idle_mib"] = static_cast<double>(resident * kPage) / kMiB;
}

// Fills `Total` bytes with small blocks, keeps a share of them in runs of `Run` bytes, and idles.
template <std::size_t Total, std::size_t Run, unsigned PercentKept>
void free_and_idle(State& state) {
  constexpr std::size_t kBlock = 256;
  struct Link {
    Link* next;
  };
  repeat(state, [&] {
    Random random = seeded();
    Link* kept = nullptr;  // Lists, because an array of pointers would count in the result.
    Link* dropped = nullptr;
    for (std::size_t runs = scaled(Total / Run); runs > 0; --runs) {
      Link*& list = random.below(100) + 1 <= PercentKept ? kept : dropped;
      for (std::size_t i = 0; i < Run / kBlock; ++i) list = new (std::malloc(kBlock)) Link{list};
    }
    while (dropped != nullptr) std::free(std::exchange(dropped, dropped->next));
    std::this_thread::sleep_for(std::chrono::milliseconds(scaled(3000)));
    report_resident(state);
    while (kept != nullptr) std::free(std::exchange(kept, kept->next));
  });
}

void idle_threads(State& state) {
  repeat(state, [&] {
    std::vector<std::jthread> threads(scaled(500));
    std::latch ready(static_cast<std::ptrdiff_t>(threads.size()));
    std::latch measured(1);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const LiveSet<16, 1000> live(8);
        ready.count_down();
        measured.wait();
      });
    }
    ready.wait();
    report_resident(state);
    measured.count_down();
    threads.clear();  // Joins them while the latches still exist.
  });
}

[[maybe_unused]] const bool kAdded = add_workloads({
    {"idle-freed-all", free_and_idle<kGiB, kMiB, 0>, 0},
    {"idle-freed-runs", free_and_idle<kGiB, kMiB, 10>, 0},
    {"idle-freed-random", free_and_idle<500 * kMiB, 256, 10>, 0},
    {"idle-threads-500", idle_threads, 0},
});

}  // namespace
}  // namespace bench
