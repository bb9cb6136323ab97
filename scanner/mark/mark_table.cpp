#include "scanner/mark/mark_table.h"

#include <cstring>
#include <span>
#include <utility>

namespace gleaner::scanner {
namespace {

using heap::State;

constexpr auto kNoAgeing = [](const heap::Span&, std::size_t) { return std::uint64_t{0}; };

void note_occupied(const heap::Span& span, const SpanMarks& marks, std::size_t group) {
  if (heap::policy.quarantines) marks.occupied()[group] = ~span.free_slots(group);
}

}  // namespace

std::uint64_t MarkTable::candidates_in(const heap::Span& span, std::size_t group) const {
  if (is_for_quarantine_) {
    return span.slots_between(group, State::kQuarantined, State::kHeld) & ~span.named()[group];
  }
  // A block that is freed meanwhile goes from the first kind to the second, and is not missed.
  const std::uint64_t old = span.slots_that_are(group, State::kOld);
  return old | span.slots_between(group, State::kQuarantined, State::kLeaked);
}

bool MarkTable::cover_heap() {
  const Range heap = heap::heap_range();
  const std::size_t count = heap.size() / heap::kUnitSize;
  if (!units_.ensure(count + 1) || !latest_.ensure(count) || !arena_.ensure(kFirstMarks)) {
    return false;
  }
  arena_used_ = std::max(arena_used_, kFirstMarks);
  index_ = {heap.start, count, units_.data(), arena_.start()};
  return true;
}

// All black, if they have to be made.
SpanMarks* MarkTable::marks_for(const heap::Span& span) {
  SpanMarks* marks = marks_starting_at(span.start);
  if (marks != nullptr && marks->describes(span)) return marks;
  const std::size_t groups = heap::Span::state_count(span.size_class) / kWordBits;
  const std::size_t group_size =
      sizeof(SpanMarks::Group) + (heap::policy.quarantines ? sizeof(std::uint64_t) : 0);
  const std::size_t size = align_up(sizeof(SpanMarks) + groups * group_size, alignof(SpanMarks));
  if (!arena_.ensure(arena_used_ + size)) return nullptr;
  marks = static_cast<SpanMarks*>(std::memset(pointer_to(index_.arena + arena_used_), 0, size));
  marks->start = span.start;
  marks->slot_size = span.slot_size;
  marks->units = span.units;
  marks->size = size;
  marks->group_count = groups;
  marks->size_class = span.size_class;
  marks->pointer_free = span.is_pointer_free();
  latest_[heap::Units::index(span.start)] = arena_used_ / alignof(SpanMarks);
  arena_used_ += size;
  return marks;
}

void MarkTable::add_to_index(const SpanMarks& marks) {
  const std::size_t first = heap::Units::index(marks.start);
  for (std::size_t place = 0; place < marks.units; ++place) {
    Unit& unit = units_[first + place];
    unit.marks = latest_[first];
    unit.size_class = marks.size_class;
    unit.place_in_span = place;
  }
}

void MarkTable::drop_from_index(const SpanMarks& marks) {
  const std::size_t first = heap::Units::index(marks.start);
  for (Unit& unit : std::span(&units_[first], marks.units)) {
    if (&Entry(index_.arena, unit).marks() == &marks) unit.marks = unit.size_class = 0;
  }
}

bool MarkTable::whiten(heap::LockedSpan& span, MakeOld make_old) {
  // A claim at this point was left by a collector that a fork cut off. The census makes up for
  // frees that went uncounted.
  if (span->phase == heap::Span::Phase::kClaimed) {
    span.let_go();
  } else {
    span.refile();
  }
  if (!span) return true;
  // One that the marks cannot cover must have no old block, or the sweep would trust it.
  span->stays_black = span->memory().end > covered().end;
  if (span->stays_black) {
    span->change({0, span->slots}, State::kOld, State::kNew);
    return true;
  }

  SpanMarks* marks = marks_for(*span);
  if (marks == nullptr) return false;
  for (std::size_t group = 0; group < marks->group_count; ++group) {
    make_old(*span, group);
    const std::uint64_t white = candidates_in(*span, group);
    marks->groups()[group] = {.white = white, .unscanned = white};
    marks->white_count += std::popcount(white);
    note_occupied(*span, *marks, group);
  }
  marks->old_count = marks->white_count;
  if (marks->white_count != 0) add_to_index(*marks);
  return true;
}

bool MarkTable::whiten_heap(MakeOld make_old) {
  bool whole = cover_heap();
  heap::for_each_span([&](heap::LockedSpan& span) { whole = whole && whiten(span, make_old); });
  return whole;
}

bool MarkTable::whiten_quarantine() {
  is_for_quarantine_ = true;
  return whiten_heap(kNoAgeing);
}

bool MarkTable::whiten_new(const heap::Span& span, MakeOld make_old) {
  if (span.stays_black || span.memory().end > covered().end) return true;
  SpanMarks* marks = marks_for(span);
  if (marks == nullptr) return false;
  // Under quarantine no slot is reused within a cycle, so one that was free has held a new block.
  const auto freed_when_new = [&](std::size_t group) -> std::uint64_t {
    if (!heap::policy.quarantines) return 0;
    return span.slots_that_are(group, State::kQuarantined) & ~marks->occupied()[group];
  };
  marks->white_count = marks->old_count = marks->units_scanned = 0;
  for (std::size_t group = 0; group < span.groups(); ++group) {
    std::uint64_t white = marks->groups()[group].white | make_old(span, group);
    white |= freed_when_new(group);
    note_occupied(span, *marks, group);
    const std::uint64_t candidates = candidates_in(span, group);
    white &= candidates;
    marks->whitened_late |= (white & ~marks->groups()[group].white) != 0;
    marks->groups()[group] = {.white = white, .unscanned = white};
    marks->white_count += std::popcount(white);
    marks->old_count += std::popcount(candidates);
  }
  marks->white_count != 0 ? add_to_index(*marks) : drop_from_index(*marks);
  return true;
}

bool MarkTable::whiten_new_blocks(MakeOld make_old) {
  bool whole = cover_heap();
  const MakeOld chosen = is_for_quarantine_ ? MakeOld(kNoAgeing) : make_old;
  heap::for_each_span([&](heap::LockedSpan& span) { whole = whole && whiten_new(*span, chosen); });
  return whole;
}

void MarkTable::clear() {
  // The index has an entry for every address that ever leaked, and would keep them all resident.
  constexpr std::size_t kMostToKeep = 256 * kKiB;
  if (index_.unit_count * sizeof(Unit) > kMostToKeep) {
    units_.wipe();
    latest_.wipe();
  } else if (index_.units != nullptr) {
    std::fill_n(units_.data(), index_.unit_count + 1, Unit{});
    std::fill_n(latest_.data(), index_.unit_count, 0);
  }
  arena_.wipe(align_up(arena_used_ * 2, kMostToKeep));
  is_for_quarantine_ = false;
  arena_used_ = 0;
  index_ = {};
}

void MarkTable::forget() {
  units_.wipe();
  latest_.wipe();
  is_for_quarantine_ = false;
  arena_used_ = 0;
  index_ = {};
}

}  // namespace gleaner::scanner
