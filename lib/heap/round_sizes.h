// Which round sizes the program has asked for. The segments of a growing array have such sizes, and
// the collector need not look for a hidden pointer to a segment that cannot exist.
// Any thread may note a size.
#pragma once

#include <array>
#include <bit>

#include "lib/base/relaxed.h"
#include "lib/heap/size_class.h"

namespace gleaner::heap {

class RoundSizes {
 public:
  // A segment holds a power of two of elements. This allows for elements of up to 63 words.
  static constexpr unsigned kSignificantBits = 6;

  static constexpr std::size_t step_at(std::size_t size) {
    return std::max(sizeof(Address), std::bit_floor(size) >> (kSignificantBits - 1));
  }

  // Requests of up to kMaxTinySize need not be noted, so the fast path pays nothing.
  void note(std::size_t size) {
    if (is_round(size) && !may_be_in_use(size))
      by_width_[std::bit_width(size)].set_bits(bit_of(size));
  }

  [[nodiscard]] bool may_be_in_use(std::size_t size) const {
    return is_round(size) &&
           (size <= kMaxTinySize || (by_width_[std::bit_width(size)].get() & bit_of(size)) != 0);
  }

 private:
  static constexpr bool is_round(std::size_t size) { return (size & (step_at(size) - 1)) == 0; }
  static constexpr std::uint64_t bit_of(std::size_t size) {
    return std::uint64_t{1} << (size >> (std::bit_width(size) - kSignificantBits));
  }

  std::array<Relaxed<std::uint64_t>, 65> by_width_{};
};

inline constinit RoundSizes round_sizes;

}  // namespace gleaner::heap
