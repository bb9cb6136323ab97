#include "lib/heap/fork.h"

#include <array>

#include "lib/heap/span_pool.h"
#include "lib/heap/thread_heap.h"

namespace gleaner::heap {
namespace {

constexpr std::size_t kLockCount = kClassCount + 2;

// Only the thread that holds the first lock uses it.
constinit std::array<bool, kLockCount> taken{};

// In the order in which they nest.
os::Mutex& lock_number(std::size_t index) {
  if (index == 0) return idle_heaps_mutex();
  return index <= kClassCount ? pool_mutex(index - 1) : page_heap.mutex();
}

}  // namespace

void lock_for_fork() {
  for (std::size_t index = 0; index < kLockCount; ++index) {
    os::Mutex& mutex = lock_number(index);
    const bool wanted = !mutex.is_held_by_this_thread();
    if (wanted) mutex.lock();
    taken[index] = wanted;
  }
}

bool holds_a_lock() {
  for (std::size_t index = 0; index < kLockCount; ++index) {
    if (lock_number(index).is_held_by_this_thread()) return true;
  }
  return false;
}

void unlock_after_fork() {
  for (std::size_t index = kLockCount; index-- > 0;) {
    if (taken[index]) lock_number(index).unlock();
  }
}

}  // namespace gleaner::heap
