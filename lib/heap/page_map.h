// From any heap address to its span: one word for each unit. Anyone may read it. A span's words
// are written under its class's lock.
#pragma once

#include <algorithm>
#include <atomic>

#include "lib/heap/span.h"

namespace gleaner::heap {

// Everything that `free` needs, in one load.
//
//   a span:     | Span's address / 64 : 42 | .. | unit in span : 3 | BinId : 16 |
//   dormant:    | units in span : 24 | unit in span : 24 | class : 8 | kDormant : 8 |
//
// A dormant span is wholly parked and has given up its Span, so that a leak costs no memory.
class MapEntry {
 public:
  constexpr MapEntry() = default;

  static MapEntry of(const Span& span, std::size_t unit) {
    const BinId bin = span.drains ? BinId(span.size_class, kDrainingLane) : span.bin;
    return MapEntry(address_of(&span) << kSpanShift | (unit * kUnitSize & kUnitMask) | bin.index());
  }
  static MapEntry dormant(const Span& span, std::size_t unit) {
    return MapEntry(std::uint64_t{span.units} << 40 | unit << 16 | span.size_class << 8 | kDormant);
  }

  [[nodiscard]] BinId bin() const { return BinId(static_cast<std::uint16_t>(word_)); }
  [[nodiscard]] bool has_span() const { return bin().size_class() - 1 < kLargeClass; }
  [[nodiscard]] Span& span() const { return *pointer_to<Span>(word_ >> kSpanShift & ~Address{63}); }
  // For small classes only.
  [[nodiscard]] std::size_t offset_in_span(Address address) const {
    return (word_ & kUnitMask) | address % kUnitSize;
  }

  // Exact only where a slot of a small class starts.
  [[nodiscard]] SlotDivider::Result slot_at(Address address) const {
    return kDividers[static_cast<std::uint8_t>(word_)].divide(offset_in_span(address));
  }

  [[nodiscard]] bool is_dormant() const { return bin().size_class() == kDormant; }
  [[nodiscard]] SizeClass dormant_class() const { return word_ >> 8 & 0xff; }
  [[nodiscard]] Range dormant_memory(Address inside) const {
    const Address start = align_down(inside, kUnitSize) - (word_ >> 16 & 0xffffff) * kUnitSize;
    return Range::sized(start, (word_ >> 40) * kUnitSize);
  }

  bool operator==(const MapEntry&) const = default;

 private:
  static constexpr SizeClass kDormant = BinId::kClassMask;
  static constexpr unsigned kSpanShift = 16;
  static constexpr std::uint64_t kUnitMask = 7 * kUnitSize;
  static_assert(std::ranges::max(kShapes, {}, &ClassShape::units).units <= 8);

  constexpr explicit MapEntry(std::uint64_t word) : word_(word) {}

  std::uint64_t word_ = 0;
};

class PageMap {
 public:
  [[nodiscard]] bool cover(std::size_t units) { return entries_.ensure(units); }

  // Any address will do. Null for one outside the heap.
  [[nodiscard]] const std::atomic<MapEntry>* place_of(Address address) const {
    const Range heap = heap_range();
    const std::size_t offset = address - heap.start;  // Wraps if below the heap.
    if (offset >= heap.size()) [[unlikely]]
      return nullptr;
    const std::atomic<MapEntry>* place = &entries_[offset / kUnitSize];
    if (place == nullptr) __builtin_unreachable();
    return place;
  }
  [[nodiscard]] MapEntry at(Address address) const {
    const std::atomic<MapEntry>* place = place_of(address);
    return place != nullptr ? place->load(std::memory_order_acquire) : MapEntry();
  }

  // Invariant [span-before-page]: a span is fully described before any page leads to it. Release
  // pairs with the acquire in at(): the collector can guess this address at any moment.
  template <typename EntryOf>
  void fill(Range memory, Address span_start, EntryOf entry_of) {
    const Range units = Units::indices(memory);
    const std::size_t first = Units::index(span_start);
    for (std::size_t unit = units.start; unit < units.end; ++unit) {
      entries_[unit].store(entry_of(unit - first), std::memory_order_release);
    }
  }
  void publish(const Span& span, Range part) {
    fill(part, span.start, [&](std::size_t unit) { return MapEntry::of(span, unit); });
  }
  void erase(Range memory) {
    fill(memory, memory.start, [](std::size_t) { return MapEntry(); });
  }

 private:
  os::Table<std::atomic<MapEntry>> entries_{kMaxUnits};
};

inline constinit PageMap page_map;

struct Slot {
  const Span* span = nullptr;
  std::size_t index = 0;

  explicit operator bool() const { return span != nullptr; }
  [[nodiscard]] Address start() const { return span->start + index * span->slot_size; }
  [[nodiscard]] SlotState& state() const { return span->states()[index]; }
};

// Without a lock the span may be being recycled. The answer is then any of its slots, or none.
inline Slot slot_around(Address address) {
  const MapEntry entry = page_map.at(address);
  if (!entry.has_span()) return {};
  const Span& span = entry.span();
  const Range slots = span.slots_in(Range::sized(address, 1)).within({0, span.slots});
  return slots.empty() ? Slot{} : Slot{&span, slots.start};
}

// The memory of that slot, if any. Without a lock the answer is only good for a live block.
inline Range block_around(Address address) {
  const MapEntry entry = page_map.at(address);
  if (!entry.has_span()) return {};
  return entry.span().slot_memory(entry.span().slots_in(Range::sized(address, 1)));
}

}  // namespace gleaner::heap
