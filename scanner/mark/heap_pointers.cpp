#include "scanner/mark/heap_pointers.h"

#include <array>

#include "lib/heap/layout.h"
#include "lib/os/pointer_filter.h"

namespace gleaner {

void for_each_heap_pointer(Range memory, FunctionRef<void(Address)> visit) {
  // In lines. Each takes half a KiB of the caller's stack.
  static constexpr std::size_t kStep = 4;
  if (memory.empty()) return;
  const cpu::Targets heap{.addresses = heap::heap_range()};
  const cpu::PointerFilter filter = cpu::pointer_filters().front();
  const cpu::Lines lines(memory);
  std::array<cpu::Line, kStep + cpu::kFetchAhead> batch;
  batch.fill(lines[0]);
  std::array<Address, kStep * cpu::Line::kSize + 8> found;
  std::uint64_t carry = 0;
  for_each_piece({0, lines.count()}, kStep, [&](Range indices) {
    for (std::size_t at = 0; at < indices.size(); ++at) batch[at] = lines[indices.start + at];
    const cpu::Filtered result = filter({batch.data(), indices.size()}, heap, carry, found.data());
    for (const Address pointer : std::span(found.data(), result.end)) {
      if (heap.addresses.contains(pointer)) visit(pointer);
    }
  });
}

}  // namespace gleaner
