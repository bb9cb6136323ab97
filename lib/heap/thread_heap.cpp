#include "lib/heap/thread_heap.h"

#include <pthread.h>

#include <optional>
#include <utility>

#include "lib/base/bits.h"
#include "lib/heap/hooks.h"
#include "lib/heap/metadata.h"
#include "lib/heap/span_pool.h"

namespace gleaner::heap {

constinit ThreadHeap no_heap{};

namespace {

constinit os::Mutex idle_mutex;
constinit ThreadHeap* idle_heaps = nullptr;
// Idle heaps that still hold their tiny bins, which spares a short-lived thread a new span for each
// class. Each can hold a few MiB until it is flushed: see the benchmark thread-creation.
constinit std::array<ThreadHeap*, 4> warm_heaps{};
constinit std::size_t warm_count = 0;
constinit std::uint64_t heaps_attached = 0;
constinit std::atomic<ThreadHeap*> all_heaps{nullptr};
constinit std::optional<pthread_key_t> exit_key;
constinit thread_local bool exiting = false;

void flush(ThreadHeap& heap, SizeClass first_of_lane_zero = 1) {
  for (std::uint32_t lane = 0; lane < (heap.uses_lanes ? kLanes : 1); ++lane) {
    for (SizeClass size_class = lane == 0 ? first_of_lane_zero : 1; size_class <= kLastSmallClass;
         ++size_class) {
      heap[BinId(size_class, lane)].flush();
    }
  }
}

void flush_and_shelve(ThreadHeap& heap) {
  flush(heap);
  const os::Held held(idle_mutex);
  heap.next_idle = std::exchange(idle_heaps, &heap);
}

void detach(void* = nullptr) {
  exiting = true;
  hooks.thread_ends();
  ThreadHeap* heap = std::exchange(this_thread, &no_heap);
  if (heap == &no_heap) return;
  flush(*heap, tiny_class_of(kMaxTinySize) + 1);
  heap->stack_hint.set(0);
  if (const os::Held held(idle_mutex); warm_count < warm_heaps.size()) {
    warm_heaps[warm_count++] = heap;
    return;
  }
  flush_and_shelve(*heap);
}

// Null if memory is exhausted.
ThreadHeap* take_heap(const os::Held&) {
  if (warm_count > 0) return warm_heaps[--warm_count];
  if (idle_heaps != nullptr) return std::exchange(idle_heaps, idle_heaps->next_idle);
  auto* heap = static_cast<ThreadHeap*>(metadata.allocate(sizeof(ThreadHeap)));
  if (heap == nullptr) return nullptr;
  heap->next_of_all = all_heaps;
  all_heaps = heap;
  return heap;
}

bool attach() {
  {
    const os::Held held(idle_mutex);
    ThreadHeap* heap = take_heap(held);
    if (heap == nullptr) return false;
    this_thread = heap;
    heap->stack_hint.set(cpu::stack_pointer());
    // Threads that do the same work, one after another, must not all sample the same blocks.
    shake_dice(address_of(heap) + ++heaps_attached);
    if (pthread_key_t key = 0; !exit_key && pthread_key_create(&key, detach) == 0) exit_key = key;
  }
  // This may allocate, from the heap that is now in place.
  if (exit_key && !exiting) pthread_setspecific(*exit_key, this_thread);
  return true;
}

std::uint32_t lane_for(Address site, std::uint8_t salt) {
  const std::uint64_t hash = (site ^ site >> 23 ^ salt) * (kGoldenRatio + salt * 0x2468acULL);
  return 1 + ((hash >> 32) * (kDrainingLane - 1) >> 32);
}

void* allocate_from(ThreadHeap& heap, SizeClass size_class, std::size_t bytes, Address site) {
  BinId id(size_class);
  if (site == kPointerFreeSite) {
    heap.uses_lanes = true;
    id = BinId(size_class, kPointerFreeLane);
  } else if (const std::uint8_t salt = policy.classes[size_class].lane_salt.get(); salt != 0) {
    // Lane 0 stays empty, which sends every allocation of the class here.
    heap[id].close();
    heap.uses_lanes = true;
    id = BinId(size_class, lane_for(site, salt));
  }
  Bin& bin = heap[id];
  if (bin.has_recent()) return bin.take_recent(bytes);
  if (bin.has_window()) return bin.take_from_window();
  heap.stack_hint.set(cpu::stack_pointer());
  return bin.take_from_next_window(id, bytes, heap.withheld[id.index()]);
}

}  // namespace

void* refill_and_allocate(SizeClass size_class, std::size_t bytes, Address site) {
  if (this_thread != &no_heap) [[likely]]
    return allocate_from(*this_thread, size_class, bytes, site);
  if (!attach()) return nullptr;
  // Short-lived threads may each leak less than a span, and never report growth themselves.
  report_growth(0);
  void* block = allocate_from(*this_thread, size_class, bytes, site);
  // The key's destructor has run, and may not run again.
  if (exiting) detach();
  return block;
}

void flush_ended_threads() {
  std::array<ThreadHeap*, warm_heaps.size()> taken{};
  {
    const os::Held held(idle_mutex);
    std::copy_n(warm_heaps.begin(), std::exchange(warm_count, 0), taken.begin());
  }
  for (ThreadHeap* heap : taken) {
    if (heap != nullptr) flush_and_shelve(*heap);
  }
}

void flush_this_thread() {
  flush(*this_thread);
  flush_ended_threads();
}

const ThreadHeap* first_of_all_heaps() { return all_heaps; }

os::Mutex& idle_heaps_mutex() { return idle_mutex; }

}  // namespace gleaner::heap
