// Pointers that libraries store in another form, but exactly, so that they can be decoded:
// a Python int, a double, a fixnum, and the address minus the block's size, as oneTBB and
// SWI-Prolog keep it for each segment of a growing array. Only the collector uses this.
#pragma once

#include <span>

#include "scanner/mark_table.h"

namespace gleaner::scanner {

class Decoder {
 public:
  // Looks only for the blocks that are white now. False if there is no memory for that.
  [[nodiscard]] bool prepare(const MarkTable& table);

  // The values that the pointer filter must let through.
  [[nodiscard]] Range targets() const { return targets_; }

  // `piece` is part of `memory`, and the filter has just found `pointers` in it. Writes after them
  // the addresses that its words may stand for, and returns their end: at most one for each byte.
  Address* decode(const Range& memory, const Range& piece, std::span<Address> pointers) const;

 private:
  void expect_below(Address block, std::size_t least_size, std::size_t slot_size, bool counting);
  [[nodiscard]] Address if_segment(Address block, Address value, Range memory, Range piece) const;

  const MarkTable* table_ = nullptr;
  Range targets_;
  std::size_t expected_count_ = 0;
  unsigned hash_shift_ = 0;
};

}  // namespace gleaner::scanner
