// The spans of each class that no thread owns: creating them, deciding which have room, and
// returning the empty ones to the page heap. There is one lock for each class.
#pragma once

#include "lib/heap/hooks.h"
#include "lib/heap/page_heap.h"
#include "lib/heap/page_map.h"
#include "lib/heap/usage.h"

namespace gleaner::heap {

// The size of the spans that have room and no owner.
std::size_t listed_bytes();

// A span with its class's lock held. If it is left empty, it is released with the lock.
class [[nodiscard]] LockedSpan {
 public:
  // The span may have been recycled: see [type-stable-spans].
  explicit LockedSpan(Span& span);
  // The span that holds `address`, if any. A dormant one is revived only on request.
  enum class Dormant : bool { kSkip, kRevive };
  explicit LockedSpan(Address address, Dormant dormant = Dormant::kSkip);
  LockedSpan(const LockedSpan&) = delete;
  ~LockedSpan();

  explicit operator bool() const { return span_ != nullptr; }
  Span& operator*() const { return *span_; }
  Span* operator->() const { return span_; }

  // Takes a census and puts the span where it now belongs, unless it is owned or claimed.
  void refile();
  // The same, ending its ownership or claim.
  void let_go();
  // Keeps the span from being allocated from. Fails if a thread owns it.
  bool claim();
  // For a claimed span whose pages are all parked.
  void make_dormant();
  // For a large block. `units` may be more or fewer; the caller takes or gives the difference.
  void resize(std::size_t units);

 private:
  static Span* revive(Address address, MapEntry entry);
  void unlist();
  void count(std::size_t bytes);
  void discard();

  os::Mutex* mutex_ = nullptr;
  Span* span_ = nullptr;
  Range emptied_;
};

struct OwnedSpan {
  Span* span = nullptr;  // Null if memory is exhausted.
  bool is_zeros = false;
};
OwnedSpan own_span(BinId bin, Density density, Scrub scrub);

// Whether one more span of the class should be zeros, under `scrub`. A class's size is its number
// of spans: a leak raises that without bound, and large blocks that only vary in size do not.
bool needs_scrubbing(SizeClass size_class, Scrub scrub);

// From now on, any growth of a class counts as reaching a new size.
void forget_greatest_sizes();

// Returns the block's address, or 0.
Address create_large_block(BinId bin, const PageHeap::Request& request);

// Visits each span that is not dormant, locked, in address order.
void for_each_span(FunctionRef<void(LockedSpan&)> visit, Range starting_in = {0, SIZE_MAX});

os::Mutex& pool_mutex(SizeClass size_class);

}  // namespace gleaner::heap
