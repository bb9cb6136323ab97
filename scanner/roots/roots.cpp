#include "scanner/roots/roots.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "lib/heap/thread_heap.h"
#include "scanner/roots/async_io.h"
#include "scanner/roots/kernel_held.h"
#include "scanner/roots/large_roots.h"
#include "scanner/roots/memory_map.h"
#include "scanner/world/trap_state.h"

namespace gleaner::roots {
namespace {

// Where a thread's live frames end, in the mapping that is its stack.
struct StackFloor {
  Address floor;
  Address thread_pointer;
};

constinit MemoryMap surveyed;
constinit MemoryMap present;
constinit os::List<StackFloor> floors{std::size_t{1} << 20};

// One bit for each 2 MiB of addresses, folded. A collision only costs a longer scan.
class AddressFilter {
 public:
  void add(Range memory) {
    for_each_bit_of(memory,
                    [&](std::size_t index) { words_[index / kWordBits].set_bits(bit(index)); });
  }
  [[nodiscard]] bool may_overlap(Range memory) const {
    bool found = false;
    for_each_bit_of(memory, [&](std::size_t index) {
      found |= (words_[index / kWordBits].get() & bit(index)) != 0;
    });
    return found;
  }
  void clear() {
    for (auto& word : words_) word.set(0);
  }

 private:
  static constexpr std::size_t kBits = 32768;
  static constexpr std::size_t kStep = 2 * kMiB;

  template <typename Visit>
  static void for_each_bit_of(Range memory, Visit visit) {
    const std::size_t count = std::min(kBits, memory.widened_to(kStep).size() / kStep);
    for (std::size_t step = 0; step < count; ++step) visit((memory.start / kStep + step) % kBits);
  }

  std::array<Relaxed<std::uint64_t>, kBits / kWordBits> words_{};
};

constinit AddressFilter reprotected;
constinit AddressFilter custom_stacks;

// glibc puts a guard below a thread's stack, and the thread pointer at its top. Anything else might
// be a coroutine's stack, with other live ones below it.
bool is_own_stack(const MemoryMap& map, const Mapping& mapping, StackFloor stack) {
  if (custom_stacks.may_overlap(Range::sized(stack.floor, 1))) return false;
  if (mapping.main_stack) return true;
  const Mapping* below = map.find(mapping.memory.start - 1);
  return below != nullptr && !below->readable && stack.thread_pointer > stack.floor &&
         mapping.memory.contains(stack.thread_pointer);
}

Backing backing_of(const Mapping& mapping) {
  if (mapping.shared) return mapping.of_memory ? Backing::kSharedMemory : Backing::kSharedFile;
  return mapping.of_file ? Backing::kPrivateFile : Backing::kAnonymous;
}

// Dead frames are left out, since old pointers in them would keep leaks alive.
// `skip(mapping, reader)` may deal with a mapping by itself.
template <typename Skip>
RootScan scan_mappings(const MemoryMap& map, Scan scan, Skip skip) {
  const bool surveying = &map == &surveyed;
  std::ranges::sort(floors, {}, &StackFloor::floor);
  const StackFloor* stack = floors.begin();
  RootScan result{.listed = true};
  CarefulReader reader(scan);
  for (const Mapping& mapping : map) {
    if (mapping.holds_no_pointers || skip(mapping, reader)) continue;
    while (stack != floors.end() && stack->floor < mapping.memory.start) ++stack;
    Range memory = mapping.memory;
    const bool is_stack = stack != floors.end() && memory.contains(stack->floor) &&
                          is_own_stack(map, mapping, *stack);
    if (is_stack) memory.start = stack->floor;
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
  floors.clear();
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
    } else if (!Range::sized(anchors[0], signal_stack.ss_size).contains(context.stack_pointer())) {
      std::ignore = floors.push({floor, thread.thread_pointer});  // Without it, more is scanned.
    }
  }
  RootScan result = scan_mappings(present, scan, skip);
  scan_queues(stopped, present, scan);
  return result;
}

}  // namespace

bool list_mappings() {
  reprotected.clear();
  return surveyed.read(true);
}

RootScan survey_roots(Scan scan) {
  forget_large_roots();
  // A wrong hint is harmless: the pause scans each stack from where it really ends.
  floors.clear();
  for (const auto* heap = heap::first_of_all_heaps(); heap != nullptr; heap = heap->next_of_all) {
    if (const Address hint = heap->stack_hint.get(); hint != 0) {
      std::ignore = floors.push({hint, hint + 1});
    }
  }
  const RootScan result =
      scan_mappings(surveyed, scan, [](const Mapping&, CarefulReader&) { return false; });
  if (!result.whole) reprotected.add({0, cpu::kAddressMask});
  return result;
}

// Code, constants and reservations are most of a program's mappings, and cannot have changed.
RootScan rescan_roots(const world::StoppedWorld& stopped, Scan scan) {
  return scan_stopped(stopped, scan, [](const Mapping& mapping, CarefulReader& reader) {
    if (read_if_watched(mapping, reader)) return true;
    if (mapping.writable || mapping.shared || reprotected.may_overlap(mapping.memory)) return false;
    const Mapping* before = surveyed.find(mapping.memory.start);
    return before != nullptr && *before == mapping;
  });
}

RootScan scan_all_roots(const world::StoppedWorld& stopped, Scan scan) {
  return scan_stopped(stopped, scan, [](const Mapping&, CarefulReader&) { return false; });
}

void note_protection_change(Range memory) { reprotected.add(memory); }

void note_custom_stack(Range stack) {
  if (!heap::heap_range().contains(stack.start)) custom_stacks.add(stack);
}

}  // namespace gleaner::roots
