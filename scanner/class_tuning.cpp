#include "scanner/class_tuning.h"

#include "lib/heap/span_pool.h"

namespace gleaner::scanner {
namespace {

using heap::SizeClass;

constinit BytesByClass stuck_when_separated{};

}  // namespace

void scrub_growing_classes() {
  for (heap::ClassPolicy& policy : heap::policy.classes) {
    policy.scrub.set(std::max(policy.scrub.get(), heap::Scrub::kWhileGrowing));
  }
  heap::forget_greatest_sizes();
}

void always_scrub_up_to(std::size_t bytes) {
  for (SizeClass size_class = 1; size_class <= heap::size_class_of(bytes); ++size_class) {
    heap::policy.classes[size_class].scrub.set(heap::Scrub::kAlways);
  }
  scrub_growing_classes();
}

void separate_stuck_classes(const BytesByClass& stuck, std::size_t live) {
  // Every allocation of a separated class takes the slow path, so it must be worth that much
  // memory.
  const std::size_t step = std::max(2 * kMiB, live / 16);
  for (SizeClass size_class = 1; size_class <= heap::kLastSmallClass; ++size_class) {
    if (stuck[size_class] < stuck_when_separated[size_class] + step) continue;
    // If it is separated already, two sites share a lane. Another salt deals them out again.
    stuck_when_separated[size_class] = stuck[size_class];
    auto& salt = heap::policy.classes[size_class].lane_salt;
    salt.set(salt.get() % 255 + 1);
  }
}

}  // namespace gleaner::scanner
