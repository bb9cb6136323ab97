#include "scanner/sweeper.h"

#include <cstring>

#include "lib/heap/page_set.h"

namespace gleaner::scanner {
namespace {

using heap::State;

// Returns the slots that were garbage.
std::uint64_t dispose(const heap::Span& span, std::size_t group, std::uint64_t white,
                      Disposal disposal) {
  const std::uint64_t garbage = white & span.slots_that_are(group, State::kOld);
  if (disposal == Disposal::kCountOnly) return garbage;
  if (disposal == Disposal::kMarkLeaked) {
    // A stray word is enough for this, so it is no evidence of hidden pointers.
    const std::uint64_t found_again = span.slots_that_are(group, State::kLeaked) & ~white;
    span.change(group, found_again, State::kLeaked, State::kOld);
    return span.change(group, garbage, State::kOld, State::kLeaked);
  }
  if (disposal == Disposal::kPoisonAndReclaim) {
    for_each_run(garbage, group * kWordBits, [&](Range slots) {
      const Range blocks = span.slot_memory(slots);
      std::memset(pointer_to(blocks.start), kPoison, blocks.size());
    });
  }
  return span.change(group, garbage, State::kOld, State::kReclaimed);
}

// Leaks that safe_for() once kept become garbage again. Returns how many did.
std::size_t reopen_leaks(const heap::Span& span, std::size_t group, std::uint64_t white) {
  const std::uint64_t leaked = white & span.slots_that_are(group, State::kLeaked);
  return std::popcount(span.change(group, leaked, State::kLeaked, State::kOld));
}

// A small block's protection would pass to the slot's next owner. A large block is mapped afresh.
Disposal safe_for(const heap::Span& span, Disposal disposal) {
  if (disposal < Disposal::kReclaim || !heap::custom_pages.overlaps(span.memory())) return disposal;
  return span.size_class == heap::kLargeClass ? Disposal::kReclaim : Disposal::kMarkLeaked;
}

bool has_no_pages(const SpanMarks& marks) {
  if (!heap::policy.quarantines || marks.size_class != heap::kLargeClass) return false;
  const heap::LockedSpan span(marks.start);
  return span && heap::is_erased(*span);
}

}  // namespace

Tally sweep(const MarkTable& table, Disposal disposal) {
  Tally tally;
  table.for_each([&](const SpanMarks& marks) {
    if (!has_no_pages(marks))
      tally.reached += (marks.old_count - marks.white_count) * marks.slot_size;
    if (marks.white_count == 0 && disposal != Disposal::kMarkLeaked) return;

    heap::LockedSpan span(marks.start);
    if (!span || !marks.describes(*span)) return;
    const Disposal chosen = safe_for(*span, disposal);
    std::size_t lost = 0;
    std::size_t known = 0;
    for (std::size_t group = 0; group < marks.group_count; ++group) {
      SpanMarks::Group& colours = marks.groups()[group];
      if (chosen >= Disposal::kReclaim) known += reopen_leaks(*span, group, colours.white);
      const std::uint64_t garbage = dispose(*span, group, colours.white, chosen);
      lost += std::popcount(garbage);
      // The slot's next block may be in quarantine before that is swept, and must not look white.
      if (chosen >= Disposal::kReclaim) {
        colours = {.white = colours.white & ~garbage, .unscanned = colours.unscanned & ~garbage};
      }
    }
    tally.lost += minus_or_zero(lost, known) * marks.slot_size;
    tally.lost_blocks[marks.size_class] += minus_or_zero(lost, known);
    if (lost == 0 || chosen == Disposal::kCountOnly) return;
    if (chosen != Disposal::kMarkLeaked) heap::reclaimed_pages.add(span->memory());
    span.refile();
  });
  return tally;
}

}  // namespace gleaner::scanner
