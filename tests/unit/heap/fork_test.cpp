// A fork from a signal handler, whose thread may hold any of the heap's locks.
#include "lib/heap/fork.h"

#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/unit/heap/test_heap.h"

namespace gleaner::heap {
namespace {

TEST_CASE("a fork inside a fork leaves the locks to the outer one") {
  lock_for_fork();
  lock_for_fork();
  unlock_after_fork();
  CHECK(page_heap.mutex().is_held_by_this_thread());
  unlock_after_fork();
  CHECK_FALSE(holds_a_lock());
}

TEST_CASE("a fork does without a lock whose holder waits for it [whole-before-page-heap]") {
  os::Mutex& of_class = pool_mutex(3);
  std::atomic<bool> waits = false;
  page_heap.mutex().lock();
  std::thread other([&] {
    const os::Held first(of_class);
    waits = true;
    const os::Held second(page_heap.mutex());
  });
  while (!waits) std::this_thread::yield();

  lock_for_fork();
  const pid_t child = fork();
  unlock_after_fork();
  if (child == 0) _exit(page_heap.mutex().is_held_by_this_thread() && of_class.try_lock() ? 0 : 1);

  CHECK_FALSE(of_class.try_lock());
  page_heap.mutex().unlock();
  other.join();
  CHECK_FALSE(holds_a_lock());
  int status = -1;
  CHECK((waitpid(child, &status, 0) == child && status == 0));
}

}  // namespace
}  // namespace gleaner::heap
