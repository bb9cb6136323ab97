// Addresses as numbers, and ranges of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace gleaner {

using Address = std::uintptr_t;

inline Address address_of(const volatile void* pointer) {
  return reinterpret_cast<Address>(pointer);
}

template <typename T = void>
T* pointer_to(Address address) {
  return reinterpret_cast<T*>(address);
}

// Alignments are powers of two.
constexpr Address align_down(Address value, std::size_t alignment) {
  return value & ~(alignment - 1);
}
constexpr Address align_up(Address value, std::size_t alignment) {
  return align_down(value + alignment - 1, alignment);
}
constexpr std::size_t divide_up(std::size_t value, std::size_t divisor) {
  return (value + divisor - 1) / divisor;
}

// From `start` up to but not including `end`: of addresses, or of the indices of pages or slots.
struct Range {
  Address start = 0;
  Address end = 0;

  static constexpr Range sized(Address start, std::size_t size) { return {start, start + size}; }

  [[nodiscard]] constexpr std::size_t size() const { return end - start; }
  [[nodiscard]] constexpr bool empty() const { return end <= start; }
  [[nodiscard]] constexpr bool contains(Address address) const {
    return address >= start && address < end;
  }
  [[nodiscard]] constexpr Range within(Range bounds) const {
    const Address from = std::max(start, bounds.start);
    return {from, std::max(from, std::min(end, bounds.end))};
  }
  [[nodiscard]] constexpr bool overlaps(Range other) const { return !within(other).empty(); }
  [[nodiscard]] constexpr Range widened_to(std::size_t alignment) const {
    return {align_down(start, alignment), align_up(end, alignment)};
  }
  [[nodiscard]] constexpr Range narrowed_to(std::size_t alignment) const {
    return {align_up(start, alignment), align_down(end, alignment)};
  }
  constexpr bool operator==(const Range&) const = default;
};

template <typename Visit>
constexpr void for_each_piece(Range range, std::size_t most, Visit visit) {
  for (Address at = range.start; at < range.end; at += most) {
    visit(range.within(Range::sized(at, most)));
  }
}

// Passes on ranges that arrive in order, with neighbours joined. The last leaves with the joiner.
template <typename Sink>
class RangeJoiner {
 public:
  explicit RangeJoiner(Sink sink) : sink_(sink) {}
  RangeJoiner(const RangeJoiner&) = delete;
  ~RangeJoiner() { flush(); }

  void operator()(Range range) {
    if (range.start != open_.end) {
      flush();
      open_.start = range.start;
    }
    open_.end = range.end;
  }

 private:
  void flush() {
    if (!open_.empty()) sink_(open_);
  }

  Sink sink_;
  Range open_;
};

}  // namespace gleaner
