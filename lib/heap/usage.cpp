#include "lib/heap/usage.h"

#include "lib/heap/span_pool.h"

namespace gleaner::heap {

std::size_t exact_usage() {
  std::size_t bytes = 0;
  for_each_span([&](LockedSpan& span) {
    span.refile();
    if (!span) return;
    for (std::size_t group = 0; group < span->groups(); ++group) {
      const std::uint64_t slots =
          span->live_slots(group) | span->slots_that_are(group, State::kLeaked);
      bytes += std::popcount(slots) * span->slot_size;
    }
  });
  return bytes;
}

}  // namespace gleaner::heap
