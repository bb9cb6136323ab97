// The pointer filter for those who need no marker. Any thread may use it, on little stack.
#pragma once

#include <array>

#include "lib/heap/layout.h"
#include "lib/os/x86_64/pointer_filter.h"

namespace gleaner {

template <typename Visit>
void for_each_heap_pointer(Range memory, Visit visit) {
  constexpr std::size_t kStep = 256;
  const cpu::Targets heap{.addresses = heap::heap_range()};
  const cpu::PointerFilter filter = cpu::pointer_filters().front();
  std::array<Range, 1 + cpu::kFetchAhead> pieces;
  pieces.fill(memory.within(Range::sized(memory.start, 1)));
  for (Address at = memory.start; at < memory.end; at += kStep) {
    std::array<Address, kStep + 8> found;
    pieces[0] = memory.within(Range::sized(at, kStep + cpu::kPointerBytes - 1));
    for (const Address pointer :
         std::span(found.data(), filter({pieces.data(), 1}, heap, found.data()).end)) {
      if (heap.addresses.contains(pointer)) visit(pointer);
    }
  }
}

}  // namespace gleaner
