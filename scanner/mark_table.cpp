#include "scanner/mark_table.h"

namespace gleaner::scanner {

using heap::State;

bool MarkTable::whiten(heap::LockedSpan& span, MakeOld make_old) {
  // A claim at this point was left by a collector that a fork cut off. The census makes up for
  // frees that went uncounted.
  if (span->phase == heap::Span::Phase::kClaimed) {
    span.let_go();
  } else {
    span.refile();
  }
  if (!span || span->memory().end > covered_.end) {
    // One that the marks cannot cover must have no old block, or the sweep would trust it.
    if (span) span->change({0, span->slots}, State::kOld, State::kNew);
    return true;
  }

  const std::size_t group_count = heap::Span::state_count(span->size_class) / kWordBits;
  const std::size_t bytes = sizeof(SpanMarks) + group_count * sizeof(SpanMarks::Group);
  if (!arena_.ensure(arena_used_ + bytes)) return false;
  SpanMarks& marks = *pointer_to<SpanMarks>(arena_.start() + arena_used_);
  make_old(*span);
  std::uint32_t count = 0;
  for (std::size_t group = 0; group < group_count; ++group) {
    const std::uint64_t white =
        span->slots_that_are(group, State::kOld) | span->slots_that_are(group, State::kLeaked);
    marks.groups()[group] = {.white = white, .grey = 0};
    count += std::popcount(white);
  }
  if (count == 0) return true;

  marks = {.start = span->start,
           .slot_size = span->slot_size,
           .next_grey = nullptr,
           .grey_groups = 0,
           .white_count = count,
           .old_count = count,
           .units = span->units,
           .group_count = static_cast<std::uint16_t>(group_count),
           .size_class = span->size_class};
  arena_used_ += bytes;
  for (std::size_t unit = 0; unit < marks.units; ++unit) {
    index_[heap::Units::index(marks.start) + unit] = Entry(marks, unit);
  }
  return true;
}

bool MarkTable::whiten_heap() {
  return whiten_heap([](const heap::Span& span) {
    for (std::size_t group = 0; group < span.groups(); ++group) span.make_old(group, State::kNew);
  });
}

bool MarkTable::whiten_heap(MakeOld make_old) {
  const Range heap = heap::heap_range();
  if (!index_.ensure(heap.size() / heap::kUnitSize)) return false;
  covered_ = heap;
  bool whole = true;
  heap::for_each_span([&](heap::LockedSpan& span) { whole = whole && whiten(span, make_old); });
  return whole;
}

void MarkTable::drop_from_index(const SpanMarks& marks) {
  std::fill_n(&index_[heap::Units::index(marks.start)], marks.units, Entry());
}

void MarkTable::clear() {
  for_each([&](const SpanMarks& marks) {
    if (marks.white_count != 0) drop_from_index(marks);
  });
  // The index has an entry for every address that ever leaked, and would keep them all resident.
  constexpr std::size_t kMostToKeep = 256 * kKiB;
  if (covered_.size() / heap::kUnitSize * sizeof(Entry) > kMostToKeep) index_.wipe();
  arena_.wipe(align_up(arena_used_ * 2, kMostToKeep));
  arena_used_ = 0;
  covered_ = {};
}

void MarkTable::forget() {
  index_.wipe();
  arena_used_ = 0;
  covered_ = {};
}

}  // namespace gleaner::scanner
