#include "scanner/mark/encodings.h"

#include <array>
#include <cstring>

namespace gleaner::scanner {
namespace {

using heap::kUnitSize;
using Index = MarkTable::Index;

constexpr std::size_t kWord = sizeof(Address);

// A segment holds a power of two of elements. This allows for elements of up to 63 words.
constexpr unsigned kSignificantBits = 6;

constexpr std::size_t step_of_sizes(std::size_t size) {
  return std::max(kWord, std::bit_floor(size) >> (kSignificantBits - 1));
}

__attribute__((no_sanitize("thread"))) Address word_at(Address at, Range memory) {
  Address word = 0;
  if (at >= memory.start && at + kWord <= memory.end) std::memcpy(&word, pointer_to(at), kWord);
  return word;
}

// Whether a request for `size` bytes could have returned `address`.
bool is_block_of(Address address, std::size_t size) {
  const heap::MapEntry entry = heap::page_map.at(address);
  const heap::SizeClass size_class = heap::size_class_of(heap::policy.padded(size));
  return entry.bin().size_class() == size_class &&
         heap::kDividers[size_class].divide(entry.offset_in_span(address)).exact;
}

// Whether `block` is white, and `value` is its address minus a size that it may have been given.
bool is_segment(const Index& index, Address block, Address value) {
  const std::size_t size = block - value;
  const MarkTable::Entry entry = index.at(block);
  if (!entry || size % step_of_sizes(size) != 0 || !entry.is_white(block)) return false;
  const SpanMarks& marks = entry.marks();
  if (marks.size_class != heap::kLargeClass) return is_block_of(block, size);
  return block == marks.start && size < marks.slot_size && size + kUnitSize >= marks.slot_size;
}

// The next slot of its span, and the next unit, where a span of larger slots may begin.
std::array<Address, 2> blocks_after(const Index& index, Address value) {
  const MarkTable::Entry entry = index.at(value);
  const SpanMarks& marks = entry.marks();
  const Address next_unit = align_up(value + 1, kUnitSize);
  return {entry ? marks.start + (entry.slot_at(value) + 1) * marks.slot_size : next_unit,
          next_unit};
}

// Each segment is twice the last, except that the second may be like the first, which is then kept
// plainly. The entries after the last are null.
bool is_in_segment_table(Address at, std::size_t size, Range memory) {
  const Address before = word_at(at - kWord, memory);
  const Address after = word_at(at + kWord, memory);
  return is_block_of(before + size / 2, size / 2) || is_block_of(after + size * 2, size * 2) ||
         (after == 0 && (is_block_of(before, size) || !heap::heap_range().contains(before)));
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
  // The value for any other slot lies in the slot before, and is told by not being its start.
  table.for_each([&](const SpanMarks& marks) {
    if ((marks.groups()[0].white & 1) == 0 || marks.slot_size <= kMostAmbiguousSize) return;
    const bool large = marks.size_class == heap::kLargeClass;
    const std::size_t least =
        large ? marks.slot_size - kUnitSize : heap::kShapes[marks.size_class - 1].size;
    const Range values{marks.start - marks.slot_size, marks.start - least + 1};
    targets.addresses.start = std::min(targets.addresses.start, values.start);
    for_each_piece(values.widened_to(kPageSize), kPageSize, [&](Range page) {
      MarkTable::Unit& unit = table.index().unit_at(page.start);
      unit.expected_pages |= 1U << (page.start / kPageSize % 16);
      unit.below_large_block |= large;
    });
  });
  return targets;
}

bool decode_segment(const Index& index, Address value, Shade shade) {
  if (value % kWord != 0) return false;
  bool ambiguous = false;
  const auto consider = [&](Address block) {
    if (!is_segment(index, block, value)) return;
    block - value > kMostAmbiguousSize ? shade(block) : void(ambiguous = true);
  };
  for (const Address block : blocks_after(index, value)) consider(block);
  const MarkTable::Unit& unit = index.unit_at(value);
  if ((unit.expected_pages >> (value / kPageSize % 16) & 1) == 0) return ambiguous;
  for (Address block = align_up(value + 1, kUnitSize); block - value <= heap::kMaxSmallSize;
       block += kUnitSize) {
    consider(block);
  }
  if (!unit.below_large_block || value % step_of_sizes(heap::kMaxSmallSize) != 0) return ambiguous;
  const Address end = index.start + index.unit_count * kUnitSize;
  for (std::size_t size = heap::kMaxSmallSize; value + size < end; size += step_of_sizes(size)) {
    if ((value + size) % kUnitSize == 0) consider(value + size);
  }
  return ambiguous;
}

void decode_words(const Index& index, const cpu::Targets& targets, bool segments, Range words,
                  Range memory, Shade shade) {
  for (Address at = align_up(words.start, kWord); at + kWord <= words.end; at += kWord) {
    const Address word = word_at(at, memory);
    if (segments && targets.addresses.contains(word)) {
      for (const Address block : blocks_after(index, word)) {
        if (block - word <= kMostAmbiguousSize && is_segment(index, block, word) &&
            is_in_segment_table(at, block - word, memory)) {
          shade(block);
        }
      }
      continue;
    }
    for (std::size_t form = 0; form < kForms.size(); ++form) {
      if (targets.halves[form].contains(word >> 32)) shade(kForms[form].decode(word));
    }
  }
}

}  // namespace gleaner::scanner
