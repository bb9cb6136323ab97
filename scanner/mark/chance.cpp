#include "scanner/mark/chance.h"

#include <algorithm>
#include <bitset>

#include "lib/os/sanitizer.h"

namespace gleaner::scanner {
namespace {

// A line of random bytes has 57 different values, give or take 2. Text has fewer than 45, and a
// table of tagged pointers repeats their upper bytes.
bool looks_random(const cpu::Line& line) {
  constexpr std::size_t kLeastValues = 48;
  std::bitset<256> values;
  for (const unsigned char byte : std::span(pointer_to<unsigned char>(line.start), line.kSize)) {
    values[byte] = true;
  }
  return values.count() >= kLeastValues;
}

bool is_deep_in_white_block(const MarkTable& table, Address pointer) {
  const MarkTable::Entry entry = table.at(pointer);
  const SpanMarks& marks = entry.marks();
  return marks.slot_size > kShallow && entry.is_white(pointer) &&
         pointer - marks.start - entry.slot_at(pointer) * marks.slot_size >= kShallow;
}

}  // namespace

Address* drop_chance_pointers(const MarkTable& table, std::span<const cpu::Line> lines,
                              std::span<Address> pointers) {
  [[maybe_unused]] const sanitizer::RacyReads racy;
  Address* end = pointers.data() + pointers.size();
  const auto is_deep = [&](Address pointer) { return is_deep_in_white_block(table, pointer); };
  if (std::ranges::none_of(pointers, is_deep)) return end;
  for (const cpu::Line& line : lines) {
    if (!looks_random(line)) continue;
    for_each_bit(line.ends, [&](std::size_t last) {
      const Address at = line.start + last + 1 - cpu::kPointerBytes;
      const Address pointer = cpu::pointer_ending_at(line.start + last);
      if (!is_deep(pointer) || (at % sizeof at == 0 && *pointer_to<Address>(at) == pointer)) return;
      // One copy only: another may have come from a real pointer.
      if (Address* copy = std::find(pointers.data(), end, pointer); copy != end) *copy = *--end;
    });
  }
  return end;
}

}  // namespace gleaner::scanner
