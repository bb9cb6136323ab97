#include "scanner/barrier/heap_stacks.h"

#include <array>

#include "lib/heap/page_heap.h"
#include "lib/heap/page_map.h"

namespace gleaner::barrier {
namespace {

// A bit for each small class, then one for each number of units, the last for all larger ones.
constexpr std::size_t kKinds = 512;
constinit std::array<Relaxed<std::uint64_t>, kKinds / kWordBits> kinds{};
constinit Relaxed<bool> any_seen;

std::size_t kind_of(const heap::Span& span) {
  if (span.size_class != heap::kLargeClass) return span.size_class;
  return std::min<std::size_t>(heap::kLargeClass + span.units, kKinds - 1);
}

bool is_known(std::size_t kind) { return (kinds[kind / kWordBits].get() & bit(kind)) != 0; }

}  // namespace

bool note_heap_stack(Address inside) {
  const heap::MapEntry entry = heap::page_map.at(inside);
  if (!entry.has_span()) return false;
  const std::size_t kind = kind_of(entry.span());
  if (is_known(kind)) return false;
  kinds[kind / kWordBits].set_bits(bit(kind));
  any_seen.set(true);
  return true;
}

void for_each_possible_stack(FunctionRef<void(Range)> visit) {
  if (!any_seen.get()) return;
  RangeJoiner joiner(visit);
  heap::page_heap.for_each_active_run([&](Range run) {
    for_each_piece(run, heap::kUnitSize, [&](Range unit) {
      const heap::MapEntry entry = heap::page_map.at(unit.start);
      if (entry.has_span() && is_known(kind_of(entry.span()))) joiner(unit);
    });
  });
}

}  // namespace gleaner::barrier
