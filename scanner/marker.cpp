#include "scanner/marker.h"

#include <span>
#include <utility>

#include "scanner/roots/careful_reader.h"

namespace gleaner::scanner {
namespace {

using heap::State;

constexpr std::size_t kOverlap = cpu::kPointerBytes - 1;

// The CPU fetches the rest by itself once it sees us read in order.
constexpr std::size_t kMostToFetch = 256;

// A large block is scanned this much at a time, and only where it has been touched.
constexpr std::size_t kLargePiece = 512 * kKiB;

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): found_ is written before it is read.
Marker::Marker(MarkTable& table, const std::atomic<bool>& give_up)
    : table_(table), give_up_(give_up) {}

[[gnu::always_inline]] inline void Marker::shade(Address pointer) {
  const MarkTable::Entry entry = table_.at(pointer);
  if (!entry) return;
  const std::size_t slot = entry.slot_at(pointer);
  SpanMarks& marks = entry.marks();
  SpanMarks::Group& group = marks.groups()[slot / kWordBits];
  if ((group.white & bit(slot)) == 0) return;
  group.white &= ~bit(slot);
  group.grey |= bit(slot);
  if (marks.grey_groups == 0) {
    marks.next_grey = nullptr;
    *std::exchange(last_grey_, &marks.next_grey) = &marks;
  }
  marks.grey_groups |= bit(slot / kWordBits);
  if (--marks.white_count == 0) table_.drop_from_index(marks);
}

void Marker::shade_found() {
  for (const Address pointer : std::span(found_.data(), std::exchange(found_end_, found_.data()))) {
    shade(pointer);
  }
}

void Marker::scan(Range memory) {
  const Range targets = decoding_ ? decoder_.targets() : table_.covered();
  work_since_check_ += memory.size() + 64;
  for (Address at = memory.start; at < memory.end; at += kPieceBytes) {
    const Range piece{at, std::min(memory.end, at + kPieceBytes + kOverlap)};
    Address* const first = std::exchange(found_end_, filter_(piece, targets, found_end_));
    if (decoding_) found_end_ = decoder_.decode(memory, piece, {first, found_end_});
    if (found_end_ >= found_.data() + kBatch) shade_found();
  }
}

// Memory parallelism is what makes marking fast: many blocks are on their way at once.
inline void Marker::scan_soon(Range memory) {
  if (memory.empty()) return;
  const Address end = std::min(memory.end, memory.start + kMostToFetch);
  for (Address line = align_down(memory.start, 64); line < end; line += 64) {
    __builtin_prefetch(pointer_to(line));
  }
  if (waiting_in_ - waiting_out_ == kLookAhead) scan(waiting_[waiting_out_++ % kLookAhead]);
  waiting_[waiting_in_++ % kLookAhead] = memory;
}

void Marker::scan_waiting() {
  while (waiting_out_ != waiting_in_) scan(waiting_[waiting_out_++ % kLookAhead]);
  shade_found();
}

// A pointer may straddle the edge of `part`.
void Marker::scan_part_of_block(Range part, Range block) {
  const auto with_edges = [&](Range pages) {
    return Range{pages.start - sizeof(Address), pages.end + sizeof(Address)}.within(block);
  };
  if (heap::custom_pages.overlaps(with_edges(part))) [[unlikely]] {
    const auto scan_copy = [&](Range copy) { scan(copy); };
    roots::CarefulReader reader(scan_copy);
    reader.read_used_pages(with_edges(part), roots::Backing::kAnonymous, false);
    read_everything_ &= reader.finish();
    return;
  }
  const auto scan_pages = [&](Range pages) { scan(pages); };
  if (part.size() < kLargePiece ||
      !roots::for_each_used_page(with_edges(part), roots::Backing::kAnonymous, scan_pages)) {
    scan(with_edges(part));
  }
}

void Marker::blacken(SpanMarks& marks) {
  const Range memory = Range::sized(marks.start, marks.units * heap::kUnitSize);
  const std::uint64_t grey_groups = std::exchange(marks.grey_groups, 0);
  if (marks.size_class == heap::kLargeClass) {
    marks.groups()[0].grey = 0;
    large_block_ = memory;
    large_done_ = memory.start;
    return;
  }
  const bool custom = heap::custom_pages.overlaps(memory);
  for_each_bit(grey_groups, [&](std::size_t group) {
    for_each_run(std::exchange(marks.groups()[group].grey, 0), group * kWordBits, [&](Range slots) {
      const Range blocks =
          Range::sized(marks.start + slots.start * marks.slot_size, slots.size() * marks.slot_size);
      custom ? scan_part_of_block(blocks, blocks) : scan_soon(blocks);
    });
  });
}

bool Marker::must_stop(Nanos deadline) {
  // Some tens of microseconds of work.
  constexpr std::size_t kWorkBetweenChecks = 64 * kKiB;
  if (work_since_check_ < kWorkBetweenChecks) return false;
  work_since_check_ = 0;
  return give_up_ || (deadline != kForever && os::now() > deadline);
}

bool Marker::drain(Nanos deadline) {
  for (;;) {
    if (large_done_ < large_block_.end) {
      const Range part = large_block_.within(Range::sized(large_done_, kLargePiece));
      large_done_ = part.end;
      scan_part_of_block(part, large_block_);
    } else if (first_grey_ != nullptr) {
      SpanMarks& marks = *std::exchange(first_grey_, first_grey_->next_grey);
      if (first_grey_ == nullptr) last_grey_ = &first_grey_;
      blacken(marks);
    } else {
      scan_waiting();
      if (first_grey_ == nullptr) return true;
    }
    if (must_stop(deadline)) return false;
  }
}

// The span is read without its lock, and may be recycled as we look. Then its blocks are all new,
// their pages will be dirty, and all that matters is to stay inside `part`.
void Marker::rescan_span(const heap::Span& span, Range part) {
  const Range slots = span.slots_in(part).within({0, span.slots});
  const Range with_edges{part.start - sizeof(Address), part.end + sizeof(Address)};
  const bool custom = heap::custom_pages.overlaps(with_edges);
  RangeJoiner joiner([&](Range run) {
    const Range blocks = span.slot_memory(run);
    if (custom || part.size() >= kLargePiece) {
      scan_part_of_block(blocks.within(part), blocks);
    } else {
      scan_soon(blocks.within(with_edges));
    }
  });
  for_each_word(slots, [&](std::size_t group, std::uint64_t mask) {
    const std::uint64_t old = only_new_ ? 0
                                        : span.slots_that_are(group, State::kOld) |
                                              span.slots_that_are(group, State::kLeaked);
    // A slot never turns old during a cycle, so reading the new ones last misses none.
    const std::uint64_t black = (old & ~table_.whites(span, group)) |
                                span.slots_between(group, State::kPinned, State::kNew);
    for_each_run(black & mask, group * kWordBits, joiner);
  });
}

bool Marker::rescan(heap::PageSet& pages, Nanos deadline) {
  bool stopped = false;
  const auto rescan_run = [&](Range run) {
    for (Address at = run.start; at < run.end && !stopped;) {
      const heap::MapEntry entry = heap::page_map.at(at);
      Address end = align_down(at, heap::kUnitSize) + heap::kUnitSize;
      if (entry.has_span() && entry.span().size_class == heap::kLargeClass) {
        end = std::clamp(entry.span().memory().end, end, align_down(at, kPageSize) + kLargePiece);
      }
      const Range part = run.within({at, end});
      pages.remove(part);
      if (entry.has_span()) rescan_span(entry.span(), part);
      at = part.end;
      work_since_check_ += 256;
      stopped = must_stop(deadline);
    }
  };
  heap::page_heap.for_each_active_run([&](Range active) {
    if (!stopped) pages.for_each_member(active, rescan_run);
  });
  scan_waiting();
  return !stopped;
}

}  // namespace gleaner::scanner
