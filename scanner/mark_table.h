// The colours of one cycle. They are the collector's own, and no other thread reads them.
//
// A cycle begins by turning every allocated block *old*, and white. A block allocated after that is
// new, and black, and has no mark. The table keeps each span's shape as it was then, so a span that
// is recycled during the cycle can at worst have some of its memory scanned for nothing.
#pragma once

#include <array>

#include "lib/heap/span_pool.h"

namespace gleaner::scanner {

struct SpanMarks {
  struct Group {
    std::uint64_t white;
    std::uint64_t grey;
  };

  Address start;
  std::size_t slot_size;
  SpanMarks* next_grey;       // The marker's queue, which therefore cannot overflow.
  std::uint64_t grey_groups;  // Not zero exactly when the span is in the queue.
  std::uint32_t white_count;
  std::uint32_t old_count;
  std::uint32_t units;
  std::uint16_t group_count;
  std::uint8_t size_class;

  [[nodiscard]] Group* groups() const { return pointer_to<Group>(address_of(this + 1)); }
  [[nodiscard]] SpanMarks* following() const {
    return pointer_to<SpanMarks>(address_of(groups() + group_count));
  }
  [[nodiscard]] bool describes(const heap::Span& span) const {
    return span.start == start && span.size_class == size_class && span.units == units;
  }
};

class MarkTable {
 public:
  // A word for each unit of a span that still has a white block, and zero for any other.
  class Entry {
   public:
    constexpr Entry() = default;
    Entry(const SpanMarks& marks, std::size_t unit)
        : word_(address_of(&marks) << 16 | (unit & 0xff) << 8 | marks.size_class) {}

    explicit operator bool() const { return word_ != 0; }
    [[nodiscard]] SpanMarks& marks() const { return *pointer_to<SpanMarks>(word_ >> 16); }
    [[nodiscard]] std::size_t slot_at(Address address) const { return divide(address).slot; }
    [[nodiscard]] bool is_white(Address address) const {
      const std::size_t slot = slot_at(address);
      return (marks().groups()[slot / kWordBits].white & bit(slot)) != 0;
    }
    [[nodiscard]] bool is_slot_start(Address address) const { return divide(address).exact; }

   private:
    [[nodiscard]] heap::SlotDivider::Result divide(Address address) const {
      const std::size_t offset = (word_ & 0xff00) << 8 | address % heap::kUnitSize;
      return heap::kDividers[word_ & heap::BinId::kClassMask].divide(offset);
    }

    std::uint64_t word_ = 0;
  };

  // Makes every allocated block old and white. False if there is no memory for the marks.
  // `make_old` is given each span, locked and in address order, to turn its new blocks old.
  using MakeOld = FunctionRef<void(const heap::Span&)>;
  [[nodiscard]] bool whiten_heap(MakeOld make_old);
  [[nodiscard]] bool whiten_heap();
  void clear();
  // For a new collector, whose predecessor may have been cut off at any point.
  void forget();

  // Any address will do.
  [[nodiscard]] Entry at(Address address) const {
    const std::size_t offset = address - covered_.start;
    return offset < covered_.size() ? index_[offset / heap::kUnitSize] : Entry();
  }
  [[nodiscard]] Range covered() const { return covered_; }

  // The white slots of a group of `span` as it is now.
  [[nodiscard]] std::uint64_t whites(const heap::Span& span, std::size_t group) const {
    const Entry entry = at(span.start);
    if (!entry || !entry.marks().describes(span)) return 0;
    return entry.marks().groups()[group].white;
  }

  // Lookups of a span with nothing white left can end at the index.
  void drop_from_index(const SpanMarks& marks);

  // In address order.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (auto* marks = pointer_to<SpanMarks>(arena_.start());
         address_of(marks) < arena_.start() + arena_used_; marks = marks->following()) {
      visit(*marks);
    }
  }

 private:
  bool whiten(heap::LockedSpan& span, MakeOld make_old);

  Range covered_;
  os::Table<Entry> index_{heap::kMaxUnits};
  os::Region arena_{os::kMaxHeapBytes / 32};
  std::size_t arena_used_ = 0;
};

}  // namespace gleaner::scanner
