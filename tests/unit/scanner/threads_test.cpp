#include "scanner/world/threads.h"

#include <doctest/doctest.h>

namespace gleaner::world {
namespace {

// The last number is the flags.
TEST_CASE("a worker of the kernel's, or a zombie, need not stop") {
  CHECK(condition_in("9 (iou-wrk-7) S 1 7 7 0 -1 4194384") == Condition::kExempt);
  CHECK(condition_in("9 (vhost-7) R 1 7 7 0 -1 4210752") == Condition::kExempt);
  CHECK(condition_in("7 (main) Z 1 7 7 0 -1 4194308") == Condition::kExempt);
  CHECK(condition_in("9 (leaving) S 1 7 7 0 -1 4194372") == Condition::kRunning);
}

TEST_CASE("a thread with only a worker's flag, or only its name, must stop") {
  CHECK(condition_in("9 (CPU 0/KVM) R 1 7 7 0 -1 4194384") == Condition::kRunning);
  CHECK(condition_in("9 (udevd) S 1 7 7 0 -1 4210752") == Condition::kSleeping);
  CHECK(condition_in("9 (vhost-events) S 1 7 7 0 -1 4194368") == Condition::kSleeping);
}

}  // namespace
}  // namespace gleaner::world
