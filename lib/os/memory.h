// Mapping and releasing pages, and the zone of addresses where all of gleaner's memory lives.
#pragma once

#include <sys/auxv.h>
#include <sys/mman.h>

#include <string_view>

#include "lib/base/address.h"
#include "lib/base/units.h"
#include "lib/os/futex.h"

namespace gleaner::os {

inline constexpr std::size_t kMaxHeapBytes = 1024 * kGiB;

// The kernel's, which on aarch64 may be 16 or 64 KiB.
inline std::size_t system_page_size() {
  return cpu::kLargestPageSize == kPageSize ? kPageSize : getauxval(AT_PAGESZ);
}

// The kernel would round any other range up, over a neighbour's bytes. So the functions below
// refuse it.
inline bool is_whole_pages(Range range) {
  return cpu::kLargestPageSize == kPageSize || (range.start | range.end) % system_page_size() == 0;
}

// What is wrong with this kernel's memory for the collector, if anything. The allocator copes.
std::string_view obstacle_to_collecting();

// Nothing is reserved: an address limit would count a reservation, and the kernel never picks
// these addresses by itself. Each part is mapped as it grows.
Address heap_start();

// Everything of ours but the heap and the library's own data. It lies just below the heap.
Range metadata_zone();

// Gives out addresses in that zone, not yet mapped.
Address claim_addresses(std::size_t bytes);

// Maps zeros where nothing is mapped. Returns 0 or a negated error; EEXIST if something is.
long map_new(Range range);

// Whether the kernel's overcommit policy would let glibc have this much in one piece.
bool would_grant(std::size_t bytes);

// Maps zeros over whatever is there.
bool map_over(Range range);

// Moves the pages of `from` over those at `to`, and leaves zeros. Since Linux 6.17 a failure may
// come after some have moved. The rest of `to` may have become zeros.
bool move_pages(Range from, Address to);

inline bool advise(Range range, int advice) {
  return is_whole_pages(range) && call(SYS_madvise, range.start, range.size(), advice) == 0;
}

inline bool protect(Range range, int access) {
  return is_whole_pages(range) && call(SYS_mprotect, range.start, range.size(), access) == 0;
}

}  // namespace gleaner::os
