#include "scanner/world/quiet_threads.h"

#include <algorithm>
#include <array>

#include "lib/os/clock.h"
#include "lib/os/table.h"

namespace gleaner::world {
namespace {

// A thread adds about 10 microseconds to a stop: see the benchmark `requests` with 200 threads.
constexpr std::size_t kLeastThreads = 16;
// A quiet thread has had at most this share of the busiest one's time.
constexpr Nanos kQuietShare = 8;

struct Usage {
  int thread;
  Nanos total;
  Nanos lately;
};
using Usages = os::List<Usage>;

constexpr std::size_t kMostThreads = std::size_t{1} << 20;
// This call's and the last one's, each in the order of the ids.
constinit std::array<Usages, 2> usages{Usages{kMostThreads}, Usages{kMostThreads}};
constinit std::size_t turn = 0;

}  // namespace

std::size_t put_quiet_threads_first(std::span<int> threads) {
  if (threads.size() < kLeastThreads) return 0;
  const Usages& last = usages[turn];
  Usages& present = usages[turn ^= 1];
  present.clear();
  std::ranges::sort(threads);
  Nanos most = 0;
  for (const int thread : threads) {
    const Usage* before = std::ranges::lower_bound(last, thread, {}, &Usage::thread);
    const Nanos total = os::cpu_time_of(thread);
    const bool seen = before != last.end() && before->thread == thread;
    const Nanos lately = seen ? total - before->total : total;
    if (!present.push({thread, total, lately})) return 0;
    most = std::max(most, lately);
  }
  std::size_t quiet = 0;
  std::size_t busy = threads.size();
  for (const Usage& usage : present) {
    threads[usage.lately < most / kQuietShare ? quiet++ : --busy] = usage.thread;
  }
  return quiet < kLeastThreads / 2 ? 0 : quiet;
}

}  // namespace gleaner::world
