#include "lib/heap/blank_pages.h"

#include <cstring>
#include <tuple>

#include "lib/heap/hooks.h"
#include "lib/heap/page_set.h"
#include "lib/os/page_scan.h"
#include "lib/os/seccomp.h"

namespace gleaner::heap {

bool is_zeros(Range memory) {
  const char* bytes = pointer_to<const char>(memory.start);
  return bytes[0] == 0 && std::memcmp(bytes, bytes + 1, memory.size() - 1) == 0;
}

// Filling a page that is resident costs a thirtieth of a fault, and no memory. The other pages are
// left to the kernel, since the program may never touch them.
void zero_pages(Range memory) {
  // Up to the first size, asking which pages are resident is not worth a call. Past the second, and
  // past so many runs, all the rest is dropped.
  constexpr std::size_t kAlwaysFilled = 256 * kKiB;
  constexpr std::size_t kNeverFilled = 32 * kMiB;
  constexpr int kMostRuns = 8;
  if (memory.empty()) return;
  hooks.before_writing(memory);
  const auto fill = [](Range part) { std::memset(pointer_to(part.start), 0, part.size()); };
  // A page that is not resident may be in swap.
  const auto drop = [&](Range part) {
    if (!part.empty() && !os::advise(part, MADV_DONTNEED)) fill(part);
  };
  if (memory.size() <= kAlwaysFilled) return fill(memory);
  if (memory.size() <= kNeverFilled && os::may_make_unusual_calls()) {
    int runs = 0;
    std::ignore = os::for_each_cached(Range(memory), [&](Range resident) {
      if (++runs > kMostRuns) return;
      drop({memory.start, resident.start});
      fill(resident);
      memory.start = resident.end;
    });
  }
  drop(memory);
}

bool make_plain(Range pages) {
  // Custom for the moment, or the barrier might protect the old mapping and trust the new one.
  const bool was_custom = custom_pages.overlaps(pages);
  if (!custom_pages.add(pages)) return false;
  hooks.before_writing(pages);
  const bool mapped = os::map_over(pages);
  if (mapped) file_backed_pages.remove(pages);
  if (!was_custom) custom_pages.remove(pages);
  return mapped;
}

void copy_onto_zeros(Range from, Address to) {
  for_each_piece(from, kPageSize, [&](Range page) {
    if (is_zeros(page)) return;
    std::memcpy(pointer_to(to + (page.start - from.start)), pointer_to(page.start), kPageSize);
  });
}

}  // namespace gleaner::heap
