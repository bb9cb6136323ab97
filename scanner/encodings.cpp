#include "scanner/encodings.h"

#include <array>
#include <cstring>

namespace gleaner::scanner {
namespace {

constexpr std::size_t kWord = sizeof(Address);

// A segment holds a power of two of elements. This allows for elements of up to 63 words.
constexpr unsigned kSignificantBits = 6;

// Up to here a block's address minus its size is an ordinary pointer just past the header of the
// block before, as every Python object has. So it counts only in a table of such values.
constexpr std::size_t kMostAmbiguousSize = 256;

// For the first slot of a span of larger blocks, whose address minus its size lies in some other
// span.
struct Expected {
  Address value;
  Address block;
};
constinit os::Table<Expected> expected{std::size_t{1} << 30};

// The pages that those values lie in, folded. It spares most pointers a look at the table.
constexpr std::size_t kFoldedPages = std::size_t{1} << 18;
constinit std::array<std::uint64_t, kFoldedPages / kWordBits> pages_expected{};

std::uint64_t& word_for_page_of(Address value) {
  return pages_expected[value / kPageSize % kFoldedPages / kWordBits];
}

constexpr std::size_t hash(Address value, unsigned shift) {
  return value * 0x9e3779b97f4a7c15 >> shift;
}

constexpr std::size_t step_of_sizes(std::size_t size) {
  return std::max(kWord, std::bit_floor(size) >> (kSignificantBits - 1));
}

[[gnu::no_sanitize("thread")]] Address word_at(Address at, Range memory) {
  Address word = 0;
  if (at >= memory.start && at + kWord <= memory.end) std::memcpy(&word, pointer_to(at), kWord);
  return word;
}

// Whether a request for `size` bytes could have returned `address`.
bool is_block_of(Address address, std::size_t size) {
  const heap::MapEntry entry = heap::page_map.at(address);
  const heap::SizeClass size_class = heap::size_class_of(size + 1);
  return entry.bin().size_class() == size_class &&
         heap::kDividers[size_class].divide(entry.offset_in_span(address)).exact;
}

// Each segment is twice the last, except that the second may be like the first, which is then kept
// plainly. The entries after the last are null.
bool is_in_segment_table(Address value, std::size_t size, Range memory, Range piece) {
  for (Address at = align_up(piece.start, kWord); at < piece.end; at += kWord) {
    if (word_at(at, memory) != value) continue;
    const Address before = word_at(at - kWord, memory);
    const Address after = word_at(at + kWord, memory);
    if (is_block_of(before + size / 2, size / 2) || is_block_of(after + size * 2, size * 2) ||
        (after == 0 && (is_block_of(before, size) || !heap::heap_range().contains(before)))) {
      return true;
    }
  }
  return false;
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

using Halves = std::uint32_t __attribute__((vector_size(16), aligned(1), may_alias));

// The upper halves that each form can have, for this cycle's heap.
constinit std::array<std::uint32_t, kForms.size()> lowest{};
constinit std::array<std::uint32_t, kForms.size()> width{};

[[gnu::no_sanitize("thread")]] Address* decode_forms(Range words, Address* found) {
  // Hardly any memory holds one, so a quick look at all of it comes first.
  Address at = words.start;
  Halves any{};
  for (; at + 2 * sizeof any <= words.end; at += 2 * sizeof any) {
    const Halves* pair = pointer_to<const Halves>(at);
    const Halves upper = __builtin_shufflevector(pair[0], pair[1], 1, 3, 5, 7);
    any |= (upper - lowest[0] <= width[0]) | (upper - lowest[1] <= width[1]) |
           (upper - lowest[2] <= width[2]);
  }
  if ((any[0] | any[1] | any[2] | any[3]) != 0) at = words.start;
  for (; at + kWord <= words.end; at += kWord) {
    const Address word = word_at(at, words);
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      if (static_cast<std::uint32_t>(word >> 32) - lowest[form] <= width[form]) {
        *found++ = kForms[form].decode(word);
      }
    }
  }
  return found;
}

}  // namespace

void Decoder::expect_below(Address block, std::size_t least_size, std::size_t slot_size,
                           bool counting) {
  const std::size_t step = step_of_sizes(least_size);
  for (std::size_t size = align_up(least_size, step); size < slot_size; size += step) {
    const Address value = block - size;
    if (counting) {
      ++expected_count_;
      targets_.start = std::min(targets_.start, value);
      continue;
    }
    std::size_t index = hash(value, hash_shift_);
    while (expected[index].value != 0) ++index;
    expected[index] = {value, block};
    word_for_page_of(value) |= bit(value / kPageSize);
  }
}

bool Decoder::prepare(const MarkTable& table) {
  table_ = &table;
  targets_ = table.covered();
  for (std::size_t form = 0; form < kForms.size(); ++form) {
    lowest[form] = kForms[form].encode(targets_.start) >> 32;
    width[form] = (kForms[form].encode(targets_.end) >> 32) - lowest[form];
  }
  pages_expected = {};
  const auto expect_all = [&](bool counting) {
    table.for_each([&](const SpanMarks& marks) {
      if ((marks.groups()[0].white & 1) == 0 || marks.slot_size <= kMostAmbiguousSize) return;
      const std::size_t least = marks.size_class == heap::kLargeClass
                                    ? marks.slot_size - heap::kUnitSize
                                    : heap::kShapes[marks.size_class - 1].size;
      expect_below(marks.start, least, marks.slot_size, counting);
    });
  };
  expect_all(true);
  // Mostly empty, so that a miss is one well-predicted branch. Probing runs on past the end.
  const std::size_t places = std::bit_ceil(expected_count_ * 8 + 64);
  hash_shift_ = kWordBits - std::countr_zero(places);
  expected.wipe();
  if (!expected.ensure(places + expected_count_ + 1)) return false;
  expect_all(false);
  return true;
}

// `block`, if it is white and a request for its distance from `value` could have returned it.
Address Decoder::if_segment(Address block, Address value, Range memory, Range piece) const {
  const std::size_t size = block - value;
  const MarkTable::Entry entry = table_->at(block);
  const bool fits =
      entry && entry.is_white(block) && size % step_of_sizes(size) == 0 && is_block_of(block, size);
  return fits && (size > kMostAmbiguousSize || is_in_segment_table(value, size, memory, piece))
             ? block
             : 0;
}

Address* Decoder::decode(const Range& memory, const Range& piece,
                         std::span<Address> pointers) const {
  Address* found = pointers.data() + pointers.size();
  const Address* const limit = found + piece.size() / 2;
  const auto add = [&](Address block) {
    if (block != 0 && found < limit) *found++ = block;
  };
  for (const Address value : pointers) {
    if (value % kWord != 0) continue;
    const MarkTable::Entry entry = table_->at(value);
    if (entry && !entry.is_slot_start(value) && entry.marks().size_class != heap::kLargeClass)
        [[unlikely]] {
      const SpanMarks& marks = entry.marks();
      add(if_segment(marks.start + (entry.slot_at(value) + 1) * marks.slot_size, value, memory,
                     piece));
    }
    if (const Address next_unit = align_up(value + 1, heap::kUnitSize);
        next_unit - value < kMostAmbiguousSize) [[unlikely]] {
      add(if_segment(next_unit, value, memory, piece));
    }
    if ((word_for_page_of(value) & bit(value / kPageSize)) == 0) [[likely]]
      continue;
    for (std::size_t index = hash(value, hash_shift_); expected[index].value != 0; ++index) {
      if (expected[index].value == value) add(expected[index].block);
    }
  }
  const Range words = memory.within({align_up(piece.start, kWord), align_up(piece.end, kWord)});
  return decode_forms(words, found);
}

}  // namespace gleaner::scanner
