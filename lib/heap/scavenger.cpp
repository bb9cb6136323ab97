#include "lib/heap/scavenger.h"

#include <utility>

#include "lib/heap/page_set.h"
#include "lib/heap/span_pool.h"
#include "lib/heap/span_records.h"
#include "lib/heap/thread_heap.h"

namespace gleaner::heap {
namespace {

// Looking at this much of the heap takes a few milliseconds.
constexpr std::size_t kMostToVisit = 4 * kGiB;

constinit std::size_t visited_to = 0;

// Free slots hold nothing, and stay free while the span is locked and has no owner.
bool release_free_pages(LockedSpan& span) {
  span->scavenged = true;
  if (custom_pages.overlaps(span->memory()) || file_backed_pages.overlaps(span->memory())) {
    return false;
  }
  bool released = false;
  {
    RangeJoiner joiner([&](Range slots) {
      const Range pages = span->slot_memory(slots).narrowed_to(kPageSize);
      if (!pages.empty()) released |= os::advise(pages, MADV_DONTNEED);
    });
    for (std::size_t group = 0; group < span->groups(); ++group) {
      for_each_run(span->free_slots(group), group * kWordBits, joiner);
    }
  }
  // The kernel would fill the pages in again, to make a huge one.
  if (released) page_heap.change_density(span->memory(), Density::kSparse);
  return released;
}

void visit(LockedSpan& span) {
  if (span->phase != Span::Phase::kListed) return;
  // Every free moves the countdown.
  const auto countdown = static_cast<std::int16_t>(span->countdown.get());
  if (std::exchange(span->countdown_when_visited, countdown) != countdown) {
    span.refile();
    if (!span) return;
    span->countdown_when_visited = static_cast<std::int16_t>(span->countdown.get());
    span->scavenged = false;
  } else if (!span->scavenged && countdown <= span->slots / 2) {
    release_free_pages(span);
  }
}

}  // namespace

void scavenge() {
  flush_ended_threads();
  // Room that is this scarce will soon be used, and huge pages are worth more.
  if (listed_bytes() > 4 * kMiB + page_heap.active_bytes() / 8) {
    const Range heap = heap_range();
    if (visited_to >= heap.size()) visited_to = 0;
    for_each_span([](LockedSpan& span) { visit(span); },
                  Range::sized(heap.start + visited_to, kMostToVisit));
    visited_to += kMostToVisit;
  }
  page_heap.release_unused();
  release_unused_records();
}

bool trim(std::size_t kept_bytes) {
  flush_this_thread();
  bool released = false;
  for_each_span([&](LockedSpan& span) {
    const std::size_t counted = span->counted_bytes;
    span.refile();
    if (!span || span->phase != Span::Phase::kListed) return;
    if (!span->scavenged || span->counted_bytes != counted) released |= release_free_pages(span);
  });
  return page_heap.release_down_to(kept_bytes) || released;
}

}  // namespace gleaner::heap
