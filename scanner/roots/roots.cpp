#include "scanner/roots/roots.h"

#include <array>

#include "scanner/roots/address_filter.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/kernel_held.h"
#include "scanner/roots/large_roots.h"
#include "scanner/roots/memory_map.h"
#include "scanner/roots/stacks.h"
#include "scanner/world/trap_state.h"

namespace gleaner::roots {
namespace {

constinit MemoryMap surveyed;
constinit MemoryMap present;
constinit AddressFilter reprotected;

Backing backing_of(const Mapping& mapping) {
  if (mapping.shared) return mapping.of_memory ? Backing::kSharedMemory : Backing::kSharedFile;
  return mapping.of_file ? Backing::kPrivateFile : Backing::kAnonymous;
}

// `skip(mapping, reader)` may deal with a mapping by itself.
template <typename Skip>
RootScan scan_mappings(const MemoryMap& map, Scan scan, Skip skip) {
  const bool surveying = &map == &surveyed;
  RootScan result{.listed = true};
  CarefulReader reader(scan);
  for (const Mapping& mapping : map) {
    if (mapping.holds_no_pointers || skip(mapping, reader)) continue;
    const std::optional<Address> floor = floor_of(map, mapping);
    const bool is_stack = floor.has_value();
    const Range memory{floor.value_or(mapping.memory.start), mapping.memory.end};
    const std::size_t before = reader.bytes();
    // Asking which pages are in use costs about as much as reading a few.
    if (is_stack && memory.size() <= 8 * kPageSize) {
      reader.read(memory);
    } else {
      reader.read_used_pages(memory, backing_of(mapping), mapping.readable);
    }
    (is_stack ? result.stack_bytes : result.other_bytes) += reader.bytes() - before;
    if (surveying && !is_stack) consider_as_large_root(mapping, reader.bytes() - before);
  }
  result.whole = reader.finish();
  scan_kernel_held(scan);
  scan_queue_holds(scan);
  return result;
}

template <typename Skip>
RootScan scan_stopped(const world::StoppedWorld& stopped, Scan scan, Skip skip) {
  if (!present.read(false)) return {};
  find_stack_floors(stopped);
  for (const world::StoppedThread& thread : stopped.threads()) {
    if (thread.frame == nullptr) continue;
    const cpu::Context context(thread.frame);
    scan(context.general_registers());
    scan(context.vector_registers());
    const stack_t& signal_stack = context.signal_stack();
    const std::array<Address, 2> anchors{address_of(signal_stack.ss_sp), thread.thread_pointer};
    scan(Range::sized(address_of(anchors.data()), sizeof anchors));

    const Address floor = context.stack_floor();
    if (const Range lent = world::lent_stack_around(floor); !lent.empty()) {
      scan({floor, lent.end});
    }
  }
  return scan_mappings(present, scan, skip);
}

}  // namespace

bool list_mappings() {
  reprotected.clear();
  return surveyed.read(true);
}

RootScan survey_roots(Scan scan) {
  forget_large_roots();
  guess_stack_floors();
  review_replaced_epoll_values();
  const RootScan result =
      scan_mappings(surveyed, scan, [](const Mapping&, CarefulReader&) { return false; });
  if (!result.whole) reprotected.add({0, cpu::kHighestAddress});
  return result;
}

// Code, constants and reservations are most of a program's mappings, and cannot have changed.
RootScan rescan_roots(const world::StoppedWorld& stopped, Scan scan) {
  const auto is_unchanged = [](const Mapping& mapping, CarefulReader& reader) {
    if (read_if_watched(mapping, reader)) return true;
    if (mapping.writable || mapping.shared || reprotected.may_overlap(mapping.memory)) return false;
    const Mapping* before = surveyed.find(mapping.memory.start);
    return before != nullptr && *before == mapping;
  };
  const RootScan result = scan_stopped(stopped, scan, is_unchanged);
  if (result.listed) scan_queues(stopped, present, scan);
  return result;
}

RootScan scan_all_roots(const world::StoppedWorld& stopped, Scan scan) {
  const RootScan result =
      scan_stopped(stopped, scan, [](const Mapping&, CarefulReader&) { return false; });
  // The kernel is not stopped. It may post a pointer that it alone held to a ring that we cannot
  // follow, which is why such a ring forbids reclaiming. That is no miss of the mark's.
  if (result.listed && judge_queues(stopped) != AsyncIo::kUnknown) {
    scan_queues(stopped, present, scan);
  }
  return result;
}

void note_protection_change(Range memory) { reprotected.add(memory); }

}  // namespace gleaner::roots
