// Each thread's bins: how a thread gets them, chooses among them and leaves them to the next.
#pragma once

#include <array>

#include "lib/heap/bin.h"
#include "lib/heap/hooks.h"

namespace gleaner::heap {

struct ThreadHeap {
  ThreadHeap* next_idle;
  ThreadHeap* next_of_all;
  // Where the thread's stack last was. Below it lie dead frames, most likely.
  Relaxed<Address> stack_hint;
  bool uses_lanes;
  // After the fields above, so that most threads touch one page of all this.
  std::array<Bin, BinId::kCount> bins;
  std::array<std::uint64_t, BinId::kCount> withheld;  // Untouched until sampling starts.

  Bin& operator[](BinId id) { return bins[id.index()]; }
};

// A thread points at this until its first allocation, and again once it is exiting.
extern constinit ThreadHeap no_heap;
inline constinit thread_local ThreadHeap* this_thread = &no_heap;

inline constexpr Address kPointerFreeSite = 0;

// `site` stands for the caller's place in the program. Returns null if memory is exhausted.
void* refill_and_allocate(SizeClass size_class, std::size_t bytes, Address site);

// Gives back what the last few threads to end have left for the next.
void flush_ended_threads();
// The same, and all that this thread holds. It may go on allocating.
void flush_this_thread();

// Every heap ever made, for reading its hint.
const ThreadHeap* first_of_all_heaps();

os::Mutex& idle_heaps_mutex();

}  // namespace gleaner::heap
