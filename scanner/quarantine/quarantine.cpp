#include "scanner/quarantine/quarantine.h"

#include <cstring>
#include <tuple>

#include "lib/heap/quarantine.h"
#include "lib/os/log.h"
#include "scanner/mark/heap_pointers.h"
#include "scanner/quarantine/watched_frees.h"
#include "scanner/roots/careful_reader.h"
#include "scanner/world/fault_guard.h"

namespace gleaner::scanner {
namespace {

using heap::State;

// What was still held after the last time that chains were cut, or less.
constinit std::size_t held_anyway = 0;
constinit bool just_cut = false;

void erase_links(Range blocks) {
  // Only a piece in which the filter finds a link is searched byte by byte.
  constexpr std::size_t kPiece = 512;
  const auto is_link = [](Address pointer) {
    const heap::Slot slot = heap::slot_around(pointer);
    return slot && heap::is_quarantined(slot.state().get());
  };
  for_each_piece(blocks, kPiece, [&](Range piece) {
    piece.end = std::min(blocks.end, piece.end + cpu::kPointerBytes - 1);
    bool has_link = false;
    for_each_heap_pointer(piece, [&](Address pointer) { has_link = has_link || is_link(pointer); });
    for (Address at = piece.start; has_link && at + cpu::kPointerBytes <= piece.end; ++at) {
      if (is_link(cpu::pointer_ending_at(at + cpu::kPointerBytes - 1))) {
        std::memset(pointer_to(at), 0, cpu::kPointerBytes);
      }
    }
  });
}

// One stale pointer to a freed node of a queue would hold every node freed after it, for ever. So
// when held blocks pile up, they lose their pointers to one another, and nothing else.
void cut_chains() {
  heap::for_each_span([](heap::LockedSpan& span) {
    if (is_erased(*span) || heap::custom_pages.overlaps(span->memory())) return;
    std::ignore = world::runs_without_fault([&] {
      RangeJoiner joiner([&](Range slots) { erase_links(span->slot_memory(slots)); });
      for (std::size_t group = 0; group < span->groups(); ++group) {
        for_each_run(span->slots_that_are(group, State::kHeld), group * kWordBits, joiner);
      }
    });
  });
}

std::size_t bytes_in(const heap::Span& span, State state) {
  return is_erased(span) ? 0 : span.count(state, state) * span.slot_size;
}

}  // namespace

void give_up_named_blocks(const MarkTable& table) {
  table.for_each([&](const SpanMarks& marks) {
    if (marks.white_count == 0) return;
    const heap::LockedSpan span(marks.start);
    if (!span || !marks.describes(*span)) return;
    for (std::size_t group = 0; group < span->groups(); ++group) {
      const std::uint64_t chosen = marks.groups()[group].white & span->named()[group];
      if (chosen != 0) heap::release_from_quarantine(*span, group, chosen);
    }
  });
}

void scan_written_parked_pages(Marker& marker) {
  const auto scan = [&](Range copy) { marker.scan(copy); };
  roots::CarefulReader reader(scan);
  heap::parked_pages.for_each_member(heap::heap_range(), [&](Range parked) {
    roots::for_each_used_page(parked, roots::Backing::kPrivateFile,
                              [&](Range pages) { reader.read(pages); });
  });
  reader.finish();
}

std::size_t sweep_quarantine(const MarkTable& table) {
  check_watched_blocks(table);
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
    held += bytes_in(*span, State::kHeld);
    if (slots != 0) span.refile();
  });

  held_anyway = just_cut ? held : std::min(held_anyway, held);
  just_cut = held > 2 * held_anyway + std::max(heap::policy.quarantine_budget.get() / 2, 4 * kMiB);
  if (just_cut) cut_chains();
  refresh_watched_blocks(just_cut);

  std::size_t waiting = 0;
  heap::for_each_span([&](heap::LockedSpan& span) {
    const std::size_t bytes = bytes_in(*span, State::kQuarantined);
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
    const heap::Slot slot = heap::slot_around(pointer);
    if (slot && slot.state().get() >= State::kQuarantined) {
      slot.span->named()[slot.index / kWordBits] |= bit(slot.index);
    }
  });
}

void relieve_quarantine() {
  // In budgets. More protects freed blocks for longer, and costs that much memory.
  constexpr std::size_t kPatience = 4;
  if (heap::counters.quarantined_bytes.get() / kPatience < heap::policy.quarantine_budget.get()) {
    return;
  }
  static constinit Relaxed<bool> warned;
  if (!warned.exchange(true)) {
    os::warn(Text() << "GLEANER_FREE=quarantine: no cycle can run, so freed blocks are reused "
                       "after a delay, even if something still points to them");
  }
  stop_watching_frees();
  heap::empty_quarantine();
}

}  // namespace gleaner::scanner
