#include "lib/heap/fork.h"

#include <array>

#include "lib/heap/span_pool.h"
#include "lib/heap/thread_heap.h"

namespace gleaner::heap {
namespace {

constexpr std::size_t kLockCount = kClassCount + 2;

// For each lock, and under it: the forks in progress that found it held by their own thread. That
// may have been in another fork.
constinit std::array<std::uint8_t, kLockCount> borrowed{};
// The last process to fork without all of the locks.
constinit Relaxed<int> impatient_process;

// In the order in which they nest.
os::Mutex& lock_number(std::size_t index) {
  if (index == 0) return idle_heaps_mutex();
  return index <= kClassCount ? pool_mutex(index - 1) : page_heap.mutex();
}

// Another thread may hold a lock while it waits for the one that was interrupted here. What its
// lock guards is then in order, by [whole-before-page-heap], so the child can do without it.
void take_locks_that_come_free() {
  // Far longer than any lock is held by a thread that is not waiting.
  constexpr int kMostNaps = 250;
  os::Futex never{0};
  for (int naps = 0; naps < kMostNaps; ++naps) {
    bool all = true;
    for (std::size_t index = 0; index < kLockCount; ++index) {
      os::Mutex& mutex = lock_number(index);
      all &= mutex.is_held_by_this_thread() || mutex.try_lock();
    }
    if (all) return;
    os::wait_while(never, 0, kMillisecond);
  }
  impatient_process.set(os::process_id());
}

}  // namespace

void lock_for_fork() {
  if (holds_a_lock()) {
    for (std::size_t index = 0; index < kLockCount; ++index) {
      if (lock_number(index).is_held_by_this_thread()) ++borrowed[index];
    }
    return take_locks_that_come_free();
  }
  for (std::size_t index = 0; index < kLockCount; ++index) lock_number(index).lock();
}

bool holds_a_lock() {
  for (std::size_t index = 0; index < kLockCount; ++index) {
    if (lock_number(index).is_held_by_this_thread()) return true;
  }
  return false;
}

void unlock_after_fork() {
  for (std::size_t index = kLockCount; index-- > 0;) {
    os::Mutex& mutex = lock_number(index);
    if (!mutex.is_held_by_this_thread()) {
      if (os::process_id() == impatient_process.get()) continue;
      borrowed[index] = 0;
      mutex.reset();
    } else if (borrowed[index] > 0) {
      --borrowed[index];
    } else {
      mutex.unlock();
    }
  }
}

}  // namespace gleaner::heap
