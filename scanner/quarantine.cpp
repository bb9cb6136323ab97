#include "scanner/quarantine.h"

#include <cstring>
#include <tuple>

#include "lib/heap/quarantine.h"
#include "lib/os/log.h"
#include "scanner/heap_pointers.h"
#include "scanner/roots/careful_reader.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::scanner {
namespace {

using heap::State;

// What was still held after the last time that chains were cut, or less.
constinit std::size_t held_anyway = 0;
constinit bool just_cut = false;

void erase(const heap::Span& span, Range blocks) {
  const Range pages{align_up(blocks.start, kPageSize), align_down(blocks.end, kPageSize)};
  if (pages.empty() || heap::file_backed_pages.overlaps(span.memory()) ||
      !os::advise(pages, MADV_DONTNEED)) {
    std::memset(pointer_to(blocks.start), 0, blocks.size());
    return;
  }
  std::memset(pointer_to(blocks.start), 0, pages.start - blocks.start);
  std::memset(pointer_to(pages.end), 0, blocks.end - pages.end);
}

// One stale pointer to a freed node of a queue would hold every node freed after it, for ever.
void cut_chains() {
  heap::for_each_span([](heap::LockedSpan& span) {
    if (heap::custom_pages.overlaps(span->memory())) return;
    std::ignore = world::runs_without_fault([&] {
      RangeJoiner joiner([&](Range slots) { erase(*span, span->slot_memory(slots)); });
      for (std::size_t group = 0; group < span->groups(); ++group) {
        for_each_run(span->slots_that_are(group, State::kHeld), group * kWordBits, joiner);
      }
    });
  });
}

std::size_t count(const heap::Span& span, State state) {
  const auto value = static_cast<std::uint8_t>(state);
  return cpu::count_bytes_between(span.states(), span.groups() * kWordBits, value, value) *
         (span.size_class == heap::kLargeClass && span.scavenged ? 0 : span.slot_size);
}

}  // namespace

void shade_from_leaks(const MarkTable& table, Marker& marker) {
  table.for_each([&](SpanMarks& marks) {
    if (marks.white_count == 0) return;
    const heap::LockedSpan span(marks.start);
    if (!span || !marks.describes(*span)) return;
    for (std::size_t group = 0; group < span->groups(); ++group) {
      marker.shade(
          marks, group,
          span->slots_that_are(group, State::kOld) | span->slots_that_are(group, State::kLeaked));
    }
  });
  const auto scan = [&](Range copy) { marker.scan(copy); };
  roots::CarefulReader reader(scan);
  heap::parked_pages.for_each_member(heap::heap_range(), [&](Range parked) {
    roots::for_each_used_page(parked, roots::Backing::kPrivateFile,
                              [&](Range pages) { reader.read(pages); });
  });
  reader.finish();
}

std::size_t sweep_quarantine(const MarkTable& table) {
  heap::counters.quarantined_bytes.set(0);
  std::size_t freed = 0;
  std::size_t held = 0;
  heap::for_each_span([&](heap::LockedSpan& span) {
    const std::size_t counted = span->counted_bytes;
    std::size_t slots = 0;
    for (std::size_t group = 0; group < span->groups(); ++group) {
      const std::uint64_t white = table.whites(*span, group);
      if (white != 0) slots += heap::release_from_quarantine(*span, group, white);
    }
    freed += std::min(counted, slots * span->slot_size);
    held += count(*span, State::kHeld);
    if (slots != 0) span.refile();
  });

  held_anyway = just_cut ? held : std::min(held_anyway, held);
  just_cut = held > 2 * held_anyway + heap::policy.quarantine_budget.get() / 2;
  if (just_cut) cut_chains();

  std::size_t waiting = 0;
  heap::for_each_span([&](heap::LockedSpan& span) {
    const std::size_t bytes = count(*span, State::kQuarantined);
    waiting += bytes;
    if (bytes != 0) span->change({0, span->slots}, State::kQuarantined, State::kHeld);
  });
  heap::counters.quarantined_bytes.add(waiting);
  return freed;
}

void name_targets_of(Range memory) {
  for_each_heap_pointer(memory, [](Address pointer) {
    // Only the collector writes these bits for a span in use. One that is being recycled may get
    // a bit too many, which costs a slot.
    const heap::MapEntry entry = heap::page_map.at(pointer);
    if (!entry.has_span()) return;
    const heap::Span& span = entry.span();
    const Range slots = span.slots_in(Range::sized(pointer, 1)).within({0, span.slots});
    if (!slots.empty() && span.states()[slots.start].get() >= State::kQuarantined) {
      span.named()[slots.start / kWordBits] |= bit(slots.start);
    }
  });
}

void relieve_quarantine() {
  constexpr std::size_t kPatience = 4;
  if (heap::counters.quarantined_bytes.get() / kPatience < heap::policy.quarantine_budget.get()) {
    return;
  }
  static constinit Relaxed<bool> warned;
  if (!warned.exchange(true)) {
    os::warn(Text() << "GLEANER_FREE=quarantine: no cycle can run, so freed blocks are reused "
                       "after a delay, even if something still points to them");
  }
  heap::empty_quarantine();
}

}  // namespace gleaner::scanner
