// Picks out the few byte offsets at which memory may hold a pointer into the heap.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "lib/base/address.h"

namespace gleaner::cpu {

// A pointer is any six bytes. Their top bit, and the two bytes above, may be a tag.
inline constexpr std::size_t kPointerBytes = 6;
inline constexpr Address kAddressMask = (Address{1} << 47) - 1;

inline Address pointer_ending_at(Address last) {
  std::uint32_t low = 0;
  std::uint16_t high = 0;
  std::memcpy(&low, pointer_to(last - (kPointerBytes - 1)), sizeof low);
  std::memcpy(&high, pointer_to(last - 1), sizeof high);
  return (Address{high} << 32 | low) & kAddressMask;
}

// The values from `lowest` to `lowest + width`.
struct Window {
  std::uint32_t lowest = 0;
  std::uint32_t width = 0;

  [[nodiscard]] constexpr bool contains(std::uint32_t value) const {
    return value - lowest <= width;
  }
};

struct Targets {
  Range addresses;
  // The filter also tells whether the upper half of an aligned word lies in one of these.
  std::array<Window, 3> halves{};
};

// A cache line of the memory to be filtered. A line never crosses into another page, which may be
// parked or forbidden.
struct Line {
  static constexpr std::size_t kSize = 64;

  Address start;
  std::uint64_t ends;  // The bytes at which a pointer that lies wholly in that memory can end.
};

// Cuts memory, which is not empty, into lines.
class Lines {
 public:
  explicit Lines(Range memory)
      : first_(align_down(memory.start + kFifthByte, Line::kSize)),
        last_(std::max(first_, align_down(memory.end - 1, Line::kSize))),
        first_ends_(memory.size() < kPointerBytes
                        ? 0
                        : ~std::uint64_t{1} << (memory.start + kFifthByte) % Line::kSize),
        last_ends_(~std::uint64_t{0} >> -memory.end % Line::kSize) {
    if (first_ends_ == 0 && first_ == last_) first_ = last_ = align_down(memory.start, Line::kSize);
  }

  [[nodiscard]] std::size_t count() const { return (last_ - first_) / Line::kSize + 1; }
  // An index past the end gives a line that must not be used.
  Line operator[](std::size_t index) const {
    const Address start = first_ + index * Line::kSize;
    return {start, (index == 0 ? first_ends_ : ~std::uint64_t{0}) &
                       (start == last_ ? last_ends_ : ~std::uint64_t{0})};
  }

 private:
  static constexpr std::size_t kFifthByte = kPointerBytes - 2;

  Address first_;
  Address last_;
  std::uint64_t first_ends_;
  std::uint64_t last_ends_;
};

struct Filtered {
  Address* end;
  bool saw_half;  // Perhaps in a neighbour's bytes.
  bool saw_odd;   // A pointer that is not aligned, or has a tag in its top byte.
};

// Memory parallelism is what makes marking fast: this many lines are on their way at once.
inline constexpr std::size_t kFetchAhead = 32;

// Writes to `found` each pointer that ends in one of `lines` and points into the targets, and some
// that only share their upper bytes. It needs room for one per byte, and eight more. The order is
// any. `carry` leads from one call's last line to the next one's first. The kFetchAhead entries
// after `lines` must exist; their memory is fetched.
using PointerFilter = Filtered (*)(std::span<const Line> lines, const Targets& targets,
                                   std::uint64_t& carry, Address* found);

// Those that this CPU can run, the fastest first.
std::span<const PointerFilter> pointer_filters();

}  // namespace gleaner::cpu
