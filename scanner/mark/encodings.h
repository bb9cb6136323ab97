// Pointers that libraries store in another form, but exactly, so that they can be decoded:
// a Python int, a double, a fixnum, and the address minus the block's size, as oneTBB and
// SWI-Prolog keep it for each segment of a growing array. Only the collector uses this.
#pragma once

#include "lib/base/function_ref.h"
#include "lib/os/pointer_filter.h"
#include "scanner/mark/mark_table.h"

namespace gleaner::scanner {

// Up to here a block's address minus its size is an ordinary pointer just past the header of the
// block before, as every Python object has. So it counts only in a table of such values.
inline constexpr std::size_t kMostAmbiguousSize = 256;
// A table is known by what follows such a value, in its own cache line and this many more.
inline constexpr std::size_t kLinesOfTable = 2;

// What the pointer filter must look for. With `segments`, it also notes in the table where the
// values for the white blocks would lie.
cpu::Targets targets_for(const MarkTable& table, bool segments);

[[gnu::always_inline]] inline bool ends_unit(Address value) {
  return value % heap::kUnitSize >= heap::kUnitSize - kMostAmbiguousSize;
}

[[gnu::always_inline]] inline bool is_expected(Address value, const MarkTable::Unit& unit) {
  return (unit.expected_pages >> (value / kPageSize % 16) & 1) != 0;
}

// False if `value` leads to no white block, in any form.
[[gnu::always_inline]] inline bool may_matter(Address value, const MarkTable::Unit& unit) {
  return (unit.marks | unit.expected_pages | static_cast<unsigned>(ends_unit(value))) != 0;
}

// The quick test, for every pointer. `exact` is whether it leads to the start of a slot, and
// `words_follow` whether decode_words() will see it anyway.
[[gnu::always_inline]] inline bool may_precede_block(Address value, const MarkTable::Unit& unit,
                                                     bool exact, bool words_follow) {
  constexpr heap::SizeClass kLastAmbiguousClass = heap::size_class_of(kMostAmbiguousSize);
  const bool expected = is_expected(value, unit);
  const bool at_end = ends_unit(value);
  // Bitwise, since branches would be mispredicted.
  const bool may_wait = words_follow & (unit.size_class <= kLastAmbiguousClass);
  return (!exact & !may_wait & (unit.marks != 0)) | expected | at_end;
}

using Shade = FunctionRef<void(Address)>;

// For a value that passed that test: shades the blocks whose address minus their size it is.
// Returns true if it may also stand for another, which only decode_words() can tell.
bool decode_segment(const MarkTable::Index& index, Address value, Shade shade);

// Shades the blocks that the aligned words in `words` stand for in the other forms. Their
// neighbours count if they lie in `memory`.
void decode_words(const MarkTable::Index& index, const cpu::Targets& targets, bool segments,
                  Range words, Range memory, Shade shade);

}  // namespace gleaner::scanner
