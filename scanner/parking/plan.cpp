#include "scanner/parking/plan.h"

#include "lib/heap/page_set.h"

namespace gleaner::parking {

using heap::State;

void for_each_white_run(const heap::Span& span, const heap::Census& census, bool thorough,
                        FunctionRef<void(Range)> visit) {
  // Free slots go to disk too, but only from a span that will not be allocated from.
  const bool with_free = heap::is_draining(span, census) ||
                         (thorough && census.in_use == 0 && census.dead() * 16 >= span.slots);
  const auto is_white = [&](Range page) {
    std::uint64_t others = 0;
    for_each_word(span.slots_in(page), [&](std::size_t group, std::uint64_t mask) {
      const std::uint64_t dead = span.slots_between(group, State::kLeaked, State::kParked);
      others |= mask & ~dead & ~(with_free ? span.free_slots(group) : 0);
    });
    return others == 0 && (with_free || !span.slots_in(page).empty());
  };
  const auto eligible = [](std::size_t index) {
    return ~(heap::parked_pages.word(index) | heap::custom_pages.word(index));
  };
  const bool all_white = census.in_use == 0 && (with_free || census.free == 0);
  RangeJoiner joiner(visit);
  heap::PageSet::for_each_selected(span.memory(), eligible, [&](Range run) {
    if (all_white) return joiner(run);
    for_each_piece(run, kPageSize, [&](Range page) {
      if (is_white(page)) joiner(page);
    });
  });
}

std::size_t shortest_run(std::size_t mappings_used, std::size_t budget) {
  if (mappings_used >= budget) return SIZE_MAX;
  // Four times as long for each eighth of the budget after the first two: up to 16 MiB.
  const std::size_t eighths = mappings_used * 8 / budget;
  return kPageSize << 2 * minus_or_zero(eighths, 1);
}

}  // namespace gleaner::parking
