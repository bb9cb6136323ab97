#include "scanner/roots/stacks.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "lib/base/fields.h"
#include "lib/heap/thread_heap.h"
#include "lib/os/careful_read.h"
#include "scanner/roots/address_filter.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

using world::process_files;

struct StackFloor {
  Address floor;
  Address inside;  // An address above it in the same stack. In a pause, the thread pointer.
  bool is_stale = false;
};

// It lies in the stack's own mapping, and so is wiped when that is reused or unmapped.
struct Epitaph {
  Address inverted_address;  // Its own, to tell it from whatever takes its place.
  StackFloor stack;
};
constinit thread_local Epitaph epitaph{};

// glibc keeps 40 MiB of stacks. One that drops out of this table is scanned whole.
constinit std::array<std::atomic<Address>, 251> epitaphs{};

constinit os::List<StackFloor> floors{std::size_t{1} << 20};
constinit bool floors_are_guesses = true;
constinit AddressFilter custom_stacks;

// Without it, more is scanned.
void add_floor(StackFloor stack) { std::ignore = floors.push(stack); }

// `is_running(thread pointer)`: a thread's destructors run after its epitaph is written.
void add_floors_of_dead_threads(FunctionRef<bool(Address)> is_running) {
  for (std::atomic<Address>& entry : epitaphs) {
    Address address = entry;
    if (address == 0) continue;
    Epitaph found{};
    const iovec piece{pointer_to(address), sizeof found};
    os::copy_pieces(process_files.collector, {&piece, 1}, &found, sizeof found);
    if (found.inverted_address != ~address) {
      entry.compare_exchange_strong(address, 0);
    } else if (!is_running(found.stack.inside)) {
      add_floor(found.stack);
    }
  }
}

// For a sleeping thread the line ends with its stack pointer and its instruction pointer.
void add_floor_if_asleep(int thread) {
  const os::OpenFile file = process_files.of_thread(thread, "syscall");
  std::ignore = file.for_each_line([](std::string_view line) {
    constexpr std::string_view kBeforeNumber = " 0x";
    if (line.rfind(kBeforeNumber) == line.npos) return;
    line.remove_suffix(line.size() - line.rfind(kBeforeNumber));
    if (line.rfind(kBeforeNumber) == line.npos) return;
    line.remove_prefix(line.rfind(kBeforeNumber) + kBeforeNumber.size());
    const Address floor = align_down(Fields(line).number(16), sizeof(Address));
    add_floor({floor, floor + 1});
  });
}

void sort_floors() { std::ranges::sort(floors, {}, &StackFloor::floor); }

// A stack becomes one mapping with the next if it has no guard, or one that is only a mark in the
// page tables, as from glibc 2.42. glibc's record of the thread, which lies beside the thread
// pointer, then gives that away: it holds the start and the size of the stack, side by side.
bool begins_above(const Mapping& mapping, StackFloor stack) {
  constexpr std::size_t kReach = 2 * kKiB;
  const Range record = Range{stack.inside - kReach, stack.inside + kReach}.within(mapping.memory);
  std::array<Address, 2 * kReach / sizeof(Address)> words{};
  os::copy_readable(record, words.data());
  const auto is_the_stack = [&](Address start, std::size_t size) {
    return start > mapping.memory.start && start <= stack.floor && start % kPageSize == 0 &&
           size > stack.inside - start && size <= mapping.memory.end - start;
  };
  return std::ranges::adjacent_find(words, is_the_stack) != words.end();
}

// glibc puts a guard below a thread's stack, and the thread pointer at its top. Anything else might
// be a coroutine's stack, with other live ones below it.
bool is_own_stack(const MemoryMap& map, const Mapping& mapping, StackFloor stack) {
  if (custom_stacks.may_overlap(Range::sized(stack.floor, 1))) return false;
  if (mapping.main_stack) return true;
  const Mapping* below = map.find(mapping.memory.start - 1);
  return below != nullptr && !below->readable && stack.inside > stack.floor &&
         mapping.memory.contains(stack.inside) &&
         (floors_are_guesses || !begins_above(mapping, stack));
}

}  // namespace

void guess_stack_floors() {
  floors_are_guesses = true;
  floors.clear();
  for (const auto* heap = heap::first_of_all_heaps(); heap != nullptr; heap = heap->next_of_all) {
    if (const Address hint = heap->stack_hint.get(); hint != 0) add_floor({hint, hint + 1, true});
  }
  std::ignore =
      process_files.tasks.for_each_number([](int thread) { add_floor_if_asleep(thread); });
  add_floors_of_dead_threads([](Address) { return false; });
  sort_floors();
}

void find_stack_floors(const world::StoppedWorld& stopped) {
  floors_are_guesses = false;
  floors.clear();
  for (const world::StoppedThread& thread : stopped.threads()) {
    if (thread.frame == nullptr) continue;
    const cpu::Context context(thread.frame);
    const stack_t& signal_stack = context.signal_stack();
    if (!Range::sized(address_of(signal_stack.ss_sp), signal_stack.ss_size)
             .contains(context.stack_pointer())) {
      add_floor({context.stack_floor(), thread.thread_pointer});
    }
  }
  add_floors_of_dead_threads([&](Address thread_pointer) {
    return std::ranges::any_of(stopped.threads(), [&](const world::StoppedThread& thread) {
      return thread.frame != nullptr && thread.thread_pointer == thread_pointer;
    });
  });
  sort_floors();
}

std::optional<Address> floor_of(const MemoryMap& map, const Mapping& mapping) {
  const auto first_from = [](Address address) {
    return std::ranges::lower_bound(floors, address, {}, &StackFloor::floor);
  };
  const std::span within(first_from(mapping.memory.start), first_from(mapping.memory.end));
  if (within.empty()) return std::nullopt;
  const StackFloor best = *std::ranges::min_element(within, {}, &StackFloor::is_stale);
  if (!is_own_stack(map, mapping, best)) return std::nullopt;
  return best.floor;
}

void note_custom_stack(Range stack) {
  if (!heap::heap_range().contains(stack.start)) custom_stacks.add(stack);
}

void note_thread_end() {
  // Programs go on using the variables of main after it has called pthread_exit.
  if (cpu::stack_pointer() > cpu::thread_pointer()) return;
  const Address address = address_of(&epitaph);
  epitaph = {~address, {align_down(cpu::stack_pointer(), sizeof(Address)), cpu::thread_pointer()}};
  epitaphs[address / kPageSize % epitaphs.size()] = address;
}

}  // namespace gleaner::roots
