// The slot sizes, and the shape of a span of each.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "lib/heap/layout.h"

namespace gleaner::heap {

using SizeClass = std::uint32_t;

inline constexpr std::size_t kMinAlignment = 16;
inline constexpr std::size_t kMaxSmallSize = 256 * kKiB;
inline constexpr std::size_t kMaxSlots = kUnitSize / kMinAlignment;

// Class 0 is no class. A large block is a span with one slot, of any number of units.
inline constexpr SizeClass kLastSmallClass = 76;
inline constexpr SizeClass kLargeClass = kLastSmallClass + 1;
inline constexpr SizeClass kClassCount = kLargeClass + 1;

struct ClassShape {
  std::uint32_t size;
  std::uint16_t units;
  std::uint16_t slots;
};

// Steps of 16 bytes up to 256, then eight steps for each doubling, and four from 8 KiB.
inline constexpr auto kShapes = [] {
  std::array<ClassShape, kClassCount> shapes{};
  std::size_t size = 0;
  for (SizeClass size_class = 1; size_class <= kLastSmallClass; ++size_class) {
    size += std::max(kMinAlignment, std::bit_floor(size) / (size < 8 * kKiB ? 8 : 4));
    std::size_t units = 1;
    const std::size_t least_slots = size <= kUnitSize ? 4 : 1;
    while (units * kUnitSize / size < least_slots ||
           units * kUnitSize % size > units * kUnitSize / 16) {
      ++units;
    }
    shapes[size_class] = {static_cast<std::uint32_t>(size), static_cast<std::uint16_t>(units),
                          static_cast<std::uint16_t>(units * kUnitSize / size)};
  }
  shapes[kLargeClass].slots = 1;
  return shapes;
}();
static_assert(kShapes[kLastSmallClass].size == kMaxSmallSize);

// Division by a slot size, as one multiplication.
class SlotDivider {
 public:
  struct Result {
    std::size_t slot;
    bool exact;
  };

  // The default divides nothing exactly, and puts every offset in slot 0.
  constexpr SlotDivider() = default;
  constexpr explicit SlotDivider(std::size_t size) : reciprocal_(UINT64_MAX / size + 1) {}

  [[nodiscard]] constexpr Result divide(std::size_t offset) const {
    const auto product = static_cast<unsigned __int128>(offset) * reciprocal_;
    return {static_cast<std::size_t>(product >> 64),
            static_cast<std::uint64_t>(product) < reciprocal_};
  }

 private:
  std::uint64_t reciprocal_ = 0;
};

// Indexed by any byte whose low seven bits are the class, so that `free` need not check it first.
inline constexpr auto kDividers = [] {
  std::array<SlotDivider, 256> dividers{};
  for (SizeClass size_class = 1; size_class <= kLastSmallClass; ++size_class) {
    dividers[size_class] = dividers[size_class + 128] = SlotDivider(kShapes[size_class].size);
  }
  return dividers;
}();

template <std::size_t kStep, std::size_t kLimit>
inline constexpr auto kClassBySteps = [] {
  std::array<std::uint8_t, kLimit / kStep + 2> classes{};
  SizeClass size_class = 1;
  for (std::size_t steps = 0; steps < classes.size(); ++steps) {
    while (size_class < kLargeClass && kShapes[size_class].size < steps * kStep) ++size_class;
    classes[steps] = static_cast<std::uint8_t>(size_class);
  }
  return classes;
}();

inline constexpr std::size_t kMaxTinySize = 8 * kKiB;

// One byte more than kMaxTinySize is allowed, for padding.
constexpr SizeClass tiny_class_of(std::size_t bytes) {
  return kClassBySteps<kMinAlignment, kMaxTinySize>[divide_up(bytes, kMinAlignment)];
}

// A request of `kPadFrom` bytes or more is looked up as if it were a byte larger.
template <std::size_t kPadFrom>
inline constexpr auto kClassByRequest = [] {
  std::array<std::uint8_t, kMaxTinySize + 1> classes{};
  for (std::size_t bytes = 0; bytes < classes.size(); ++bytes) {
    classes[bytes] = static_cast<std::uint8_t>(tiny_class_of(bytes + (bytes >= kPadFrom ? 1 : 0)));
  }
  return classes;
}();

constexpr SizeClass size_class_of(std::size_t bytes) {
  if (bytes <= kMaxTinySize) return tiny_class_of(bytes);
  if (bytes > kMaxSmallSize) return kLargeClass;
  return kClassBySteps<2 * kKiB, kMaxSmallSize>[divide_up(bytes, 2 * kKiB)];
}

// Spans are aligned to a unit, so a slot is aligned to any power of two that divides its size. The
// steps between classes are powers of two as well, so rounding up to a class keeps the alignment.
constexpr std::size_t aligned_size(std::size_t bytes, std::size_t alignment) {
  return align_up(std::max<std::size_t>(bytes, 1), alignment);
}
constexpr SizeClass aligned_class_of(std::size_t bytes, std::size_t alignment) {
  if (alignment > kUnitSize) return kLargeClass;
  return size_class_of(aligned_size(bytes, alignment));
}

}  // namespace gleaner::heap
