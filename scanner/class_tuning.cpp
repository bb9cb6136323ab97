#include "scanner/class_tuning.h"

#include "lib/heap/hooks.h"

namespace gleaner::scanner {
namespace {

using heap::SizeClass;

constexpr std::size_t kAlwaysScrubbedSize = kKiB;

constinit BytesByClass reached_before{};
constinit std::array<int, heap::kClassCount> cycles_to_scrub{};
constinit BytesByClass stuck_when_separated{};

bool is_always_scrubbed(SizeClass size_class) {
  return size_class <= heap::size_class_of(kAlwaysScrubbedSize);
}

}  // namespace

void scrub_small_classes() {
  for (SizeClass size_class = 1; is_always_scrubbed(size_class); ++size_class) {
    heap::policy.classes[size_class].scrub.set(true);
  }
}

void scrub_growing_classes(const BytesByClass& reached) {
  for (SizeClass size_class = 1; size_class < heap::kClassCount; ++size_class) {
    if (is_always_scrubbed(size_class)) continue;
    // Measured from the lowest level since it last grew, so that slow growth adds up.
    std::size_t& before = reached_before[size_class];
    const bool grew = reached[size_class] > before + std::max(4 * kMiB, before / 8);
    if (grew || reached[size_class] < before) before = reached[size_class];
    int& cycles = cycles_to_scrub[size_class];
    cycles = grew ? 4 : std::max(cycles - 1, 0);
    heap::policy.classes[size_class].scrub.set(cycles > 0);
  }
}

void separate_stuck_classes(const BytesByClass& stuck, std::size_t live) {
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
