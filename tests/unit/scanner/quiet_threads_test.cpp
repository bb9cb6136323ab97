#include "scanner/world/quiet_threads.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <latch>
#include <thread>
#include <vector>

#include "lib/os/clock.h"

namespace gleaner::world {
namespace {

// Threads that sleep for as long as it exists, after the caller's in `ids`.
class Sleepers {
 public:
  explicit Sleepers(std::ptrdiff_t count) : ids(count + 1, os::thread_id()), started_(count) {
    for (std::ptrdiff_t index = 1; index <= count; ++index) {
      threads_.emplace_back([this, index] {
        ids[index] = os::thread_id();
        started_.count_down();
        finished_.wait();
      });
    }
    started_.wait();
  }
  Sleepers(const Sleepers&) = delete;
  ~Sleepers() { finished_.count_down(); }

  std::vector<int> ids;

 private:
  std::latch started_;
  std::latch finished_{1};
  std::vector<std::jthread> threads_;
};

void work() {
  const Nanos end = os::cpu_time_of(os::thread_id()) + 50 * kMillisecond;
  while (os::now(CLOCK_THREAD_CPUTIME_ID) < end) {
  }
}

TEST_CASE("the one thread that works comes after the many that sleep") {
  Sleepers sleepers(40);
  const std::vector<int> all = sleepers.ids;
  put_quiet_threads_first(sleepers.ids);
  work();

  CHECK(put_quiet_threads_first(sleepers.ids) == 40);

  CHECK(sleepers.ids.back() == os::thread_id());
  CHECK(std::ranges::is_permutation(sleepers.ids, all));
}

TEST_CASE("a few threads are all stopped together") {
  Sleepers sleepers(4);
  work();
  CHECK(put_quiet_threads_first(sleepers.ids) == 0);
}

}  // namespace
}  // namespace gleaner::world
