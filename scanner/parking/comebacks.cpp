#include "scanner/parking/comebacks.h"

#include "lib/heap/hooks.h"
#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "scanner/roots/careful_reader.h"

namespace gleaner::parking {
namespace {

using heap::State;

// About 2 ms a cycle on kernels that must list every page.
constexpr std::size_t kAuditBytes = kGiB;

struct Reprieve {
  std::uint32_t until_cycle;
  std::uint32_t length;
};
constinit os::Table<Reprieve> reprieves{heap::kMaxUnits};  // By a span's first unit.
constinit std::size_t audited_to = 0;

void reprieve(Address span_start, std::uint64_t cycle) {
  const std::size_t unit = heap::Units::index(span_start);
  if (!reprieves.ensure(unit + 1) || is_spared(span_start, cycle)) return;
  Reprieve& entry = reprieves[unit];
  // In cycles: four times as long each time.
  entry.length = std::clamp(entry.length * 4, 4U, 1U << 20);
  entry.until_cycle = cycle + entry.length;
}

void welcome(Range pages, std::uint64_t cycle) {
  while (!pages.empty()) {
    heap::LockedSpan span(pages.start, heap::LockedSpan::Dormant::kRevive);
    const Address end = span ? span->memory().end : align_up(pages.start + 1, heap::kUnitSize);
    const Range part = pages.within({0, end});
    pages.start = end;
    if (!span) continue;
    heap::parked_pages.remove(part);
    reprieve(span->start, cycle);
    for_each_word(span->slots_in(part), [&](std::size_t group, std::uint64_t mask) {
      const std::uint64_t revived = span->change(group, mask, State::kParked, State::kOld);
      heap::counters.returned_blocks.add(std::popcount(revived));
    });
    span.refile();
  }
}

}  // namespace

void welcome_comebacks(std::uint64_t cycle) {
  const Range heap = heap::heap_range();
  if (audited_to >= heap.size()) audited_to = 0;
  const Range window = heap.within(Range::sized(heap.start + audited_to, kAuditBytes));
  audited_to += kAuditBytes;
  heap::parked_pages.for_each_member(window, [&](Range parked) {
    roots::for_each_used_page(parked, roots::Backing::kAnonymous,
                              [&](Range pages) { welcome(pages, cycle); });
  });
}

bool is_spared(Address address, std::uint64_t cycle) {
  const std::size_t unit = heap::Units::index(address);
  return unit < reprieves.capacity() && cycle < reprieves[unit].until_cycle;
}

}  // namespace gleaner::parking
