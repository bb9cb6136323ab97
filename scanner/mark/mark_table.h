// The colours of one cycle. They are the collector's own, and no thread of the program reads them.
//
// A cycle begins by turning every allocated block *old*, and white. A block allocated after that is
// new, and black, and has no mark. The table keeps each span's shape as it was then, so a span that
// is recycled during the cycle can at worst have some of its memory scanned for nothing.
#pragma once

#include <array>

#include "lib/heap/span_pool.h"

namespace gleaner::scanner {

struct alignas(16) SpanMarks {
  struct Group {
    std::uint64_t white;
    std::uint64_t unscanned;  // White or grey.
  };

  Address start;
  std::size_t slot_size;
  SpanMarks* next_grey;       // The marker's queue, which therefore cannot overflow.
  std::uint64_t grey_groups;  // Not zero exactly when the span is in a queue.
  std::uint32_t white_count;  // Grey blocks too, while there are any.
  std::uint32_t old_count;
  std::uint32_t units;
  std::uint32_t units_scanned;  // Of a large block, which is scanned in pieces.
  std::uint32_t size;           // Of these marks, in bytes.
  std::uint16_t group_count;
  std::uint8_t size_class;
  bool pointer_free;
  bool whitened_late;  // Some block has turned white after memory was first scanned.

  [[nodiscard]] Group* groups() const { return pointer_to<Group>(address_of(this + 1)); }
  // Under quarantine, a word for each group: the slots that were not free at the last whitening.
  [[nodiscard]] std::uint64_t* occupied() const {
    return pointer_to<std::uint64_t>(address_of(groups() + group_count));
  }
  [[nodiscard]] Range memory() const { return Range::sized(start, units * heap::kUnitSize); }
  [[nodiscard]] bool describes(const heap::Span& span) const {
    return span.start == start && span.size_class == size_class && span.units == units &&
           span.is_pointer_free() == pointer_free;
  }
};

class MarkTable {
 public:
  // For each unit. One whose span has nothing white leads to marks that are all black, so that a
  // lookup needs no branch.
  struct Unit {
    std::uint32_t marks;  // In steps of their alignment.
    std::uint8_t size_class : 7;
    bool below_large_block : 1;
    std::uint8_t place_in_span;
    // With the bit above, the decoder's: pages that may hold a block's address minus its size.
    std::uint16_t expected_pages;
  };

  // What an address leads to.
  class Entry {
   public:
    Entry(Address arena, const Unit& unit) : arena_(arena), unit_(unit) {}

    explicit operator bool() const { return unit_.marks != 0; }
    [[nodiscard]] const Unit& unit() const { return unit_; }
    [[nodiscard]] SpanMarks& marks() const {
      return *pointer_to<SpanMarks>(arena_ + unit_.marks * alignof(SpanMarks));
    }
    [[nodiscard]] heap::SlotDivider::Result divide(Address address) const {
      const std::size_t offset = unit_.place_in_span * heap::kUnitSize + address % heap::kUnitSize;
      return heap::kDividers[unit_.size_class].divide(offset);
    }
    [[nodiscard]] std::size_t slot_at(Address address) const { return divide(address).slot; }
    [[nodiscard]] bool is_white(Address address) const {
      const std::size_t slot = slot_at(address);
      return (marks().groups()[slot / kWordBits].white & bit(slot)) != 0;
    }

   private:
    Address arena_;
    Unit unit_;
  };

  // Small enough for an inner loop to keep in registers.
  struct Index {
    Address start = 0;
    std::size_t unit_count = 0;  // One more follows, for every address outside.
    Unit* units = nullptr;
    Address arena = 0;

    [[nodiscard]] Unit& unit_at(Address address) const {
      return units[std::min((address - start) / heap::kUnitSize, unit_count)];
    }
    [[nodiscard]] Entry at(Address address) const { return {arena, unit_at(address)}; }
  };

  // Is given the groups of locked spans in address order. It turns their new blocks old, and
  // returns which they were.
  using MakeOld = FunctionRef<std::uint64_t(const heap::Span&, std::size_t group)>;
  static constexpr auto kPlainAgeing = [](const heap::Span& span, std::size_t group) {
    return span.make_old(group, heap::State::kNew);
  };

  // Makes every allocated block old and white. False if there is no memory for the marks.
  [[nodiscard]] bool whiten_heap(MakeOld make_old = kPlainAgeing);

  // Turns only the quarantined blocks white, and ages none. All others then count as reachable.
  [[nodiscard]] bool whiten_quarantine();

  // Does as the last of those two for the blocks allocated since the last whitening, so that those
  // that have died already are neither scanned nor kept. Nothing may be grey.
  //
  // Invariant [whitened-after-clean]: every page that may point to such a block is yet to be
  // scanned. So the last whitening came after the barrier's last cleaning but one, or all memory is
  // about to be scanned again.
  [[nodiscard]] bool whiten_new_blocks(MakeOld make_old = kPlainAgeing);

  void clear();
  // For a new collector, whose predecessor may have been cut off at any point.
  void forget();

  // Any address will do.
  [[nodiscard]] Entry at(Address address) const { return index_.at(address); }
  [[nodiscard]] const Index& index() const { return index_; }
  [[nodiscard]] Range covered() const {
    return Range::sized(index_.start, index_.unit_count * heap::kUnitSize);
  }

  // The white slots of a group of `span` as it is now.
  [[nodiscard]] std::uint64_t whites(const heap::Span& span, std::size_t group) const {
    const Entry entry = at(span.start);
    if (!entry || !entry.marks().describes(span)) return 0;
    return entry.marks().groups()[group].white;
  }

  // Those, and the grey ones whose scan has not begun.
  [[nodiscard]] std::uint64_t unscanned(const heap::Span& span, std::size_t group) const {
    const Entry entry = at(span.start);
    if (!entry || !entry.marks().describes(span) || entry.marks().units_scanned != 0) return 0;
    return entry.marks().groups()[group].unscanned;
  }

  // Lookups of a span with nothing white left need not touch its marks.
  void drop_from_index(const SpanMarks& marks);

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t offset = kFirstMarks; offset < arena_used_;) {
      SpanMarks& marks = *pointer_to<SpanMarks>(index_.arena + offset);
      offset += marks.size;
      if (marks_starting_at(marks.start) == &marks) visit(marks);
    }
  }

 private:
  // Zeros come first, for the units that have no marks. They serve for any slot, since a marker
  // may see a unit that another is dropping half changed.
  static constexpr std::size_t kFirstMarks =
      sizeof(SpanMarks) + heap::kMaxSlots / kWordBits * sizeof(SpanMarks::Group);

  [[nodiscard]] SpanMarks* marks_starting_at(Address start) const {
    const std::uint32_t marks = latest_[heap::Units::index(start)];
    return marks != 0 ? pointer_to<SpanMarks>(index_.arena + marks * alignof(SpanMarks)) : nullptr;
  }
  [[nodiscard]] bool cover_heap();
  SpanMarks* marks_for(const heap::Span& span);
  void add_to_index(const SpanMarks& marks);
  bool whiten(heap::LockedSpan& span, MakeOld make_old);
  bool whiten_new(const heap::Span& span, MakeOld make_old);
  [[nodiscard]] std::uint64_t candidates_in(const heap::Span& span, std::size_t group) const;

  Index index_;
  os::Table<Unit> units_{heap::kMaxUnits + 1};
  // By a span's first unit. Marks that a later span's have replaced say nothing any more.
  os::Table<std::uint32_t> latest_{heap::kMaxUnits};
  os::Region arena_{os::kMaxHeapBytes / 32};
  std::size_t arena_used_ = 0;
  bool is_for_quarantine_ = false;
};

}  // namespace gleaner::scanner
