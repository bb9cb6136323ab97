#include "scanner/mark/encodings.h"

#include <array>
#include <cstring>

#include "lib/heap/large_block.h"
#include "lib/heap/round_sizes.h"
#include "scanner/mark/exactness.h"

namespace gleaner::scanner {
namespace {

using heap::kUnitSize;
using heap::round_sizes;
using heap::RoundSizes;
using Index = MarkTable::Index;

constexpr std::size_t kWord = sizeof(Address);

// An element that is aligned to a cache line or two moves its segment to a larger class.
constexpr std::size_t kMostAlignment = 128;

// oneTBB begins with a table of three, which the number of its plain entries follows.
constexpr Address kMostPlainEntries = 2;

__attribute__((no_sanitize("thread"))) Address word_at(Address at, Range memory) {
  Address word = 0;
  if (at >= memory.start && at + kWord <= memory.end) std::memcpy(&word, pointer_to(at), kWord);
  return word;
}

// Whether a request for `size` bytes could have been served from that class.
bool fits(heap::SizeClass size_class, std::size_t size) {
  const std::size_t padded = heap::policy.padded(size);
  if (size_class == heap::size_class_of(padded)) return true;
  for (std::size_t alignment = 2 * heap::kMinAlignment;
       alignment <= kMostAlignment && size % alignment == 0; alignment *= 2) {
    if (size_class == heap::aligned_class_of(padded, alignment)) return true;
  }
  return false;
}

// Whether such a request could have returned `address`.
bool is_block_of(Address address, std::size_t size) {
  const heap::MapEntry entry = heap::page_map.at(address);
  const heap::SizeClass size_class = entry.bin().size_class();
  if (size_class == heap::kLargeClass) {
    return entry.span().start == address && entry.span().units == heap::units_for(size);
  }
  return heap::kDividers[size_class].divide(entry.offset_in_span(address)).exact &&
         fits(size_class, size);
}

// Whether `block` is white, and `value` is its address minus a size that it may have been given.
bool is_segment(const Index& index, Address block, Address value) {
  const std::size_t size = block - value;
  const MarkTable::Entry entry = index.at(block);
  if (!entry || !round_sizes.may_be_in_use(size) || !entry.is_white(block)) return false;
  const SpanMarks& marks = entry.marks();
  if (marks.size_class != heap::kLargeClass) return is_block_of(block, size);
  return block == marks.start && size < marks.slot_size && size + kUnitSize >= marks.slot_size;
}

// Roots are copied in pieces of any size, and blocks are scanned whole or up to about a page's end.
bool may_be_cut_short(Range memory) {
  return !heap::heap_range().contains(memory.start) || memory.end % kPageSize < cpu::Line::kSize;
}

// Each segment of a table is twice the last, except that the first may be like the second, and is
// then kept plainly. Any may be missing, since they are made on demand and by several threads. But
// a table has room for many more, and nothing else stands between them.
bool is_in_segment_table(Address at, std::size_t size, Range memory) {
  // SWI-Prolog's tables have 20 entries or more, and its segments of 256 bytes are the sixth.
  constexpr std::size_t kLeastRoom = 12;
  static_assert(kLeastRoom * kWord <= kLinesOfTable * cpu::Line::kSize);
  const Address before = word_at(at - kWord, memory);
  if (is_block_of(before + size / 2, size / 2)) return true;
  for (std::size_t distance = 1; distance <= kLeastRoom; ++distance) {
    if (at + distance * kWord >= memory.end) return may_be_cut_short(memory);
    const Address next = word_at(at + distance * kWord, memory);
    if (next == 0) continue;
    const bool ends_short_table = distance <= 2 && next <= kMostPlainEntries;
    return ends_short_table ? before == 0 || is_block_of(before, size)
                            : is_block_of(next + (size << distance), size << distance);
  }
  return true;
}

// Whether the word lies in a block, beside one that no table of segments would hold. Where a miss
// would do harm, only a pointer counts as such.
bool is_among_ordinary_words(Address at, std::size_t size, Range memory) {
  const Range heap = heap::heap_range();
  const Address before = word_at(at - kWord, memory);
  const Address after = word_at(at + kWord, memory);
  const auto is_encoded = [](Address word, std::size_t by) { return is_block_of(word + by, by); };
  if (!heap.contains(memory.start) || is_encoded(before, size / 2) || is_encoded(before, size) ||
      is_encoded(after, size * 2) || is_encoded(after, size)) {
    return false;
  }
  const auto is_foreign = [&](Address word) {
    return missed_pointer_does_harm ? heap.contains(word) : word > kMostPlainEntries;
  };
  return is_foreign(after) || (is_foreign(before) && !is_block_of(before, size));
}

// Only the words around it can tell whether such a value stands for a segment.
bool is_ambiguous(Address value, Address block) {
  constexpr std::size_t kUsualHeader = 16;
  if (block - value <= kMostAmbiguousSize || block % kUnitSize != 0) return true;
  // For a span's first block it lies in another span, where any block may begin.
  const Range slot = heap::block_around(value);
  return !slot.empty() && value - slot.start <= kUsualHeader;
}

// For the word at `at`, which holds `value`.
bool stands_for(Address block, Address value, Address at, Range memory) {
  const std::size_t size = block - value;
  // Objects point into themselves, as short strings do, and each would keep the next alive.
  if (size <= kMostAmbiguousSize || heap::block_around(value).contains(at)) {
    return is_in_segment_table(at, size, memory);
  }
  return block % kUnitSize != 0 || !is_among_ordinary_words(at, size, memory);
}

// Visits the white blocks whose address minus their size is `value`.
template <typename Visit>
void for_each_segment(const Index& index, Address value, Visit visit) {
  if (value % kWord != 0) return;
  const auto consider = [&](Address block) {
    if (is_segment(index, block, value)) visit(block);
  };
  const MarkTable::Entry entry = index.at(value);
  if (entry) consider(entry.marks().start + (entry.slot_at(value) + 1) * entry.marks().slot_size);
  // A span may begin at any unit.
  const bool expected = is_expected(value, entry.unit());
  const std::size_t reach = expected ? heap::kMaxSmallSize : kMostAmbiguousSize;
  for (Address block = align_up(value + 1, kUnitSize); block - value <= reach; block += kUnitSize) {
    consider(block);
  }
  if (!expected || !entry.unit().below_large_block ||
      value % RoundSizes::step_at(heap::kMaxSmallSize) != 0) {
    return;
  }
  const Address end = index.start + index.unit_count * kUnitSize;
  for (std::size_t size = heap::kMaxSmallSize; value + size < end;
       size += RoundSizes::step_at(size)) {
    if ((value + size) % kUnitSize == 0) consider(value + size);
  }
}

// Each of these keeps the order of addresses, so its upper half tells whether a word may be one.
struct Form {
  Address (*encode)(Address);
  Address (*decode)(Address);
};
constexpr Address kDigitMask = (1 << 30) - 1;
constexpr std::array<Form, 3> kForms{{
    {[](Address address) { return address >> 30 << 32 | (address & kDigitMask); },
     [](Address word) {
       return (word >> 30 & 3) == 0 ? word >> 32 << 30 | (word & kDigitMask) : 0;
     }},
    {[](Address address) { return std::bit_cast<Address>(static_cast<double>(address)); },
     [](Address word) {
       const auto address = static_cast<Address>(std::bit_cast<double>(word));
       return std::bit_cast<Address>(static_cast<double>(address)) == word ? address : 0;
     }},
    {[](Address address) { return address << 1; }, [](Address word) { return word >> 1; }},
}};

}  // namespace

cpu::Targets targets_for(const MarkTable& table, bool segments) {
  cpu::Targets targets{.addresses = table.covered()};
  for (std::size_t form = 0; form < kForms.size(); ++form) {
    const std::uint32_t lowest = kForms[form].encode(targets.addresses.start) >> 32;
    const std::uint32_t highest = kForms[form].encode(targets.addresses.end) >> 32;
    targets.halves[form] = {lowest, highest - lowest};
  }
  if (!segments) return targets;
  targets.addresses.start -= kMostAmbiguousSize;
  // The value for any other slot lies in the slot before, and is told by not being its start.
  table.for_each([&](const SpanMarks& marks) {
    if ((marks.groups()[0].white & 1) == 0 || marks.slot_size <= kMostAmbiguousSize) return;
    const bool large = marks.size_class == heap::kLargeClass;
    const std::size_t least = large ? marks.slot_size - kUnitSize
                                    : heap::kShapes[marks.size_class - 1].size - kMostAlignment;
    for (std::size_t size = align_up(least, RoundSizes::step_at(least)); size < marks.slot_size;
         size += RoundSizes::step_at(size)) {
      if (!round_sizes.may_be_in_use(size)) continue;
      const Address value = marks.start - size;
      targets.addresses.start = std::min(targets.addresses.start, value);
      MarkTable::Unit& unit = table.index().unit_at(value);
      unit.expected_pages |= 1U << (value / kPageSize % 16);
      unit.below_large_block |= large;
    }
  });
  return targets;
}

bool decode_segment(const Index& index, Address value, Shade shade) {
  bool ambiguous = false;
  for_each_segment(index, value, [&](Address block) {
    is_ambiguous(value, block) ? void(ambiguous = true) : shade(block);
  });
  return ambiguous;
}

void decode_words(const Index& index, const cpu::Targets& targets, bool segments, Range words,
                  Range memory, Shade shade) {
  for (Address at = align_up(words.start, kWord); at + kWord <= words.end; at += kWord) {
    const Address word = word_at(at, memory);
    if (segments && targets.addresses.contains(word)) {
      for_each_segment(index, word, [&](Address block) {
        if (stands_for(block, word, at, memory)) shade(block);
      });
      continue;
    }
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      if (targets.halves[form].contains(word >> 32)) shade(kForms[form].decode(word));
    }
  }
}

}  // namespace gleaner::scanner
