#include "scanner/barrier/protection.h"

#include <utility>

#include "lib/heap/page_heap.h"
#include "scanner/barrier/barrier.h"
#include "scanner/world/trap_state.h"

namespace gleaner::barrier {
namespace {

using heap::PageSet;

constexpr int kWritable = PROT_READ | PROT_WRITE;

// Each writable island among protected pages costs two mappings. More of them make faults and
// /proc/self/maps slower; fewer make scattered writes dirty more than they touch.
constexpr std::size_t kMostIslands = 4096;

constinit os::Mutex mutex;
constinit Relaxed<int> threads_waiting;
constinit std::atomic<bool> protecting{false};
constinit PageSet protected_pages;
constinit PageSet held_pages;
constinit std::size_t islands = 0;
constinit std::size_t held_islands = 0;
constinit std::size_t island_budget = 0;
constinit Relaxed<Nanos> faults;

// Counts the times that anything was made writable, to tell a stale fault from a real one.
constinit Relaxed<std::uint64_t> changes;
constinit thread_local std::uint64_t changes_at_last_fault = 0;

// The program's threads go ahead of the collector, which would otherwise take the lock straight
// back for a whole round.
class [[nodiscard]] HeldByProgram {
 public:
  HeldByProgram() : held_((threads_waiting.add(1), mutex)) { threads_waiting.add(-1); }
  operator const os::Held&() const { return held_; }

 private:
  os::Held held_;
};

void let_program_go_first() {
  // Bounded, since some thread may always be waiting.
  for (int turn = 0; turn < 8 && threads_waiting.get() > 0; ++turn) os::call(SYS_sched_yield);
}

void make_writable(Range run) {
  if (os::protect(run, kWritable)) protected_pages.remove(run);
  changes.add(1);
}

// Whole runs need no new mapping, so this works even at the limit on mappings.
void lift(const os::Held&) {
  if (!protecting) return;
  protected_pages.for_each_member(heap::heap_range(), make_writable);
  protecting = false;
}

bool is_protected(Address address) {
  return heap::heap_range().contains(address) && protected_pages.contains(address);
}

void unprotect(const os::Held& held, Range memory) {
  protected_pages.for_each_member(memory, [](Range run) {
    if (is_protected(run.start - 1) && is_protected(run.end)) {
      if (islands < island_budget) {
        ++islands;
      } else {
        while (is_protected(run.start - 1)) run.start -= kPageSize;
      }
    }
    make_writable(run);
  });
  if (protected_pages.overlaps(memory)) lift(held);
}

bool protect_piece(Range piece) {
  const auto protectable = [](std::size_t index) {
    return ~(protected_pages.word(index) | held_pages.word(index) | heap::custom_pages.word(index));
  };
  let_program_go_first();
  const os::Held held(mutex);
  bool tracked = protecting && protected_pages.cover(piece.end);
  if (tracked) {
    protected_pages.for_each_gap(piece, [&](Range run) { tracked &= unscanned.add(run); });
    PageSet::for_each_selected(piece, protectable, [&](Range run) {
      protected_pages.add(run);
      tracked = tracked && os::protect(run, PROT_READ);
    });
  }
  if (!tracked) lift(held);
  return tracked;
}

}  // namespace

void prepare_protection(std::size_t spare_mappings) {
  const os::Held held(mutex);
  held_pages.remove(heap::heap_range());
  // At two each, a quarter of the mappings that are left.
  island_budget = std::min(kMostIslands, spare_mappings / 8);
  islands = held_islands = 0;
  faults.set(0);
}

void start_protecting() { protecting = true; }

bool is_protecting() { return protecting; }

bool protect_dirty_pages() {
  {
    const os::Held held(mutex);
    islands = held_islands;
  }
  bool tracked = true;
  heap::page_heap.for_each_run_of_active_chunks([&](Range run) {
    for_each_piece(run, heap::kChunkSize,
                   [&](Range piece) { tracked = tracked && protect_piece(piece); });
  });
  return tracked;
}

bool list_unprotected_pages() {
  bool tracked = protecting;
  heap::page_heap.for_each_active_run([&](Range active) {
    protected_pages.for_each_gap(active,
                                 [&](Range run) { tracked = tracked && unscanned.add(run); });
  });
  return tracked;
}

void lift_protection() {
  // Piece by piece first, so that no thread waits for the whole heap.
  protected_pages.for_each_member(heap::heap_range(), [](Range run) {
    for_each_piece(run, heap::kChunkSize, [](Range piece) {
      let_program_go_first();
      const os::Held held(mutex);
      protected_pages.for_each_member(piece, make_writable);
    });
  });
  const os::Held held(mutex);
  lift(held);
}

void hold_writable(Range memory) {
  memory = memory.within(heap::heap_range());
  if (memory.empty()) return;
  const HeldByProgram held;
  if (!held_pages.overlaps(memory)) ++held_islands;
  if (!held_pages.add(memory)) lift(held);
  unprotect(held, memory);
}

void unprotect_early(Range memory) {
  if (!protecting) return;
  // Pages that have just become custom may be about to be protected all the same.
  if (!protected_pages.overlaps(memory) && !heap::custom_pages.overlaps(memory)) return;
  world::make_stack_safe();
  const os::SignalsBlocked blocked;
  unprotect(HeldByProgram(), memory);
}

bool absorb_write_fault(Address address) {
  if (!heap::heap_range().contains(address)) return false;
  faults.add(1);
  unprotect(HeldByProgram(), Range::sized(address, 1));
  // Another thread may have made the page writable since the fault. If nothing at all has changed
  // since this thread last tried, the fault is the program's own.
  const std::uint64_t now = changes.get();
  return std::exchange(changes_at_last_fault, now) != now;
}

Nanos time_in_faults() {
  // A rough cost, signal and mprotect included. A higher one has cycles survey first more often.
  constexpr Nanos kFaultTime = 10 * kMicrosecond;
  return faults.get() * kFaultTime;
}

void protection_after_fork() {
  mutex.reset();
  threads_waiting.set(0);
}

}  // namespace gleaner::barrier
