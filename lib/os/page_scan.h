// Asks the kernel which pages of a range are in use, or have been written.
#pragma once

#include <array>

#include "lib/base/address.h"
#include "lib/base/units.h"
#include "lib/os/file.h"

namespace gleaner::os {

using VisitRange = FunctionRef<void(Range)>;

// Before Linux 6.7, saves a system call for each of many small mappings that lie side by side. Its
// answers are as old as the first question about their neighbourhood.
class PagemapWindow {
 public:
  static constexpr std::size_t kPages = 512;

  // `pages` are at most kPages.
  [[nodiscard]] bool read(File pagemap, Range pages, std::uint64_t* entries);

 private:
  Range pages_;
  std::array<std::uint64_t, kPages> entries_;
};

// Each visits runs of whole pages, in order. `pagemap` is /proc/self/pagemap.

// Pages in memory or in swap. With `own_only`, not those that are merely a view of a file.
[[nodiscard]] bool for_each_touched(File pagemap, Range memory, bool own_only, VisitRange visit,
                                    PagemapWindow* window = nullptr);

// Pages in memory or in the page cache. It needs no /proc, and knows nothing of swap.
[[nodiscard]] bool for_each_cached(Range memory, VisitRange visit);

// The kernel holds its lock on the mappings while it protects: about 0.2 ms for this much.
inline constexpr std::size_t kMostToProtectAtOnce = 16 * kMiB;

struct WrittenScan {
  bool protect = false;
  // The kernel walks the pages three times as fast, and takes any that is absent for written.
  bool all_present = false;
};

// Pages written since they were last protected, in memory registered for asynchronous
// write-protection. Returns 0 or a negated error: EPERM if part of it is not registered.
[[nodiscard]] long for_each_written(File pagemap, Range memory, WrittenScan how, VisitRange visit);

bool swap_is_in_use();

}  // namespace gleaner::os
