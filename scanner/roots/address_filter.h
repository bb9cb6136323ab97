// A set of addresses that may hold more than was added. Any thread may use it.
#pragma once

#include <algorithm>
#include <array>

#include "lib/base/address.h"
#include "lib/base/bits.h"
#include "lib/base/relaxed.h"
#include "lib/base/units.h"

namespace gleaner::roots {

// One bit for each 2 MiB of addresses, folded. A collision only costs a longer scan.
class AddressFilter {
 public:
  void add(Range memory) {
    for_each_bit_of(memory,
                    [&](std::size_t index) { words_[index / kWordBits].set_bits(bit(index)); });
  }
  [[nodiscard]] bool may_overlap(Range memory) const {
    bool found = false;
    for_each_bit_of(memory, [&](std::size_t index) {
      found |= (words_[index / kWordBits].get() & bit(index)) != 0;
    });
    return found;
  }
  void clear() {
    for (auto& word : words_) word.set(0);
  }

 private:
  static constexpr std::size_t kBits = 32768;
  static constexpr std::size_t kStep = 2 * kMiB;

  template <typename Visit>
  static void for_each_bit_of(Range memory, Visit visit) {
    const std::size_t count = std::min(kBits, memory.widened_to(kStep).size() / kStep);
    for (std::size_t step = 0; step < count; ++step) visit((memory.start / kStep + step) % kBits);
  }

  std::array<Relaxed<std::uint64_t>, kBits / kWordBits> words_{};
};

}  // namespace gleaner::roots
