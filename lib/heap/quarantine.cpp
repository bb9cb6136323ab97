#include "lib/heap/quarantine.h"

#include "lib/heap/allocator.h"

namespace gleaner::heap {
namespace {

// Only the block that holds a multiple of this is counted, for all of them, so that threads seldom
// share the counter and need none of their own.
constexpr std::size_t kCountingStep = 16 * kKiB;

// glibc unmaps a block of this size when it is freed, as a rule, so no working program reads it.
constexpr std::size_t kLeastToErase = 4 * kMiB;

}  // namespace

bool consider_watching(Range block) {
  // A short program, or a test, has all of its blocks watched.
  constexpr int kAllWatched = 4096;
  static constinit Relaxed<int> watched;
  const Chance chance = policy.chance_of_sample(block.size());
  if (chance == 0 || block.size() >= kLeastToErase) return false;
  if (watched.get() < kAllWatched) {
    watched.add(1);
  } else if (roll() >= chance) {
    return false;
  }
  hooks.watch(block);
  return true;
}

void count_as_quarantined(std::size_t bytes) {
  if (counters.quarantined_bytes.fetch_add(bytes) + bytes >= policy.quarantine_budget.get()) {
    hooks.grew(bytes);
  }
}

void quarantine(Address block, SlotState& state, SizeClass size_class) {
  const std::size_t size = kShapes[size_class].size;
  if (policy.chance_per_byte.get() != 0 && consider_watching(Range::sized(block, size)) &&
      find_live_block(block).state != &state) {
    return free_slowly(pointer_to(block));  // For [parked-under-free].
  }
  state.set(State::kQuarantined);
  keep_visible(block);  // For [pointer-until-state].
  if (block % kCountingStep < size) count_as_quarantined(std::max(size, kCountingStep));
}

std::size_t quarantine(LockedSpan& span, SlotState& state) {
  state.set(State::kQuarantined);
  if (span->slot_size < kLeastToErase) return span->slot_size;
  span->scavenged = os::advise(span->memory(), MADV_DONTNEED);
  // Addresses are not free either.
  return span->scavenged ? span->slot_size / 64 : span->slot_size;
}

// No cycle will ever look at the parked page that names a slot, so the block becomes a leak.
std::size_t release_from_quarantine(const Span& span, std::size_t group, std::uint64_t chosen) {
  const std::uint64_t named = span.named()[group];
  std::uint64_t freed = 0;
  for (const State from : {State::kQuarantined, State::kHeld}) {
    const std::uint64_t slots = chosen & span.slots_that_are(group, from);
    span.change(group, slots & named, from, State::kLeaked);
    freed |= span.change(group, slots & ~named, from, State::kFree);
  }
  return std::popcount(freed);
}

void empty_quarantine() {
  counters.quarantined_bytes.set(0);
  for_each_span([](LockedSpan& span) {
    for (std::size_t group = 0; group < span->groups(); ++group) {
      release_from_quarantine(*span, group, ~std::uint64_t{0});
    }
    span.refile();
  });
}

}  // namespace gleaner::heap
