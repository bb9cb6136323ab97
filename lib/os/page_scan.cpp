#include "lib/os/page_scan.h"

#include <sys/ioctl.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <array>

#include "lib/base/relaxed.h"

namespace gleaner::os {
namespace {

// The PAGEMAP_SCAN interface of Linux 6.7, which the build machine's headers may lack.
struct ScanRequest {
  std::uint64_t size = sizeof(ScanRequest);
  std::uint64_t flags = 0;
  Range memory{};
  Address reached = 0;
  Address regions = 0;
  std::uint64_t region_count = 0;
  std::uint64_t most_pages = 0;
  std::uint64_t inverted = 0;
  std::uint64_t all_of = 0;
  std::uint64_t any_of = 0;
  std::uint64_t reported = 0;
};
struct ScanRegion {
  Range memory;
  std::uint64_t categories;
};
enum : std::uint64_t { kWritten = 2, kFile = 4, kPresent = 8, kSwapped = 16, kZeroPage = 32 };
enum : std::uint64_t { kProtectMatches = 1, kRequireRegistered = 2 };

// Of Linux 6.15. Such a page holds nothing and cannot be read, but counts as swapped.
constexpr std::uint64_t kGuard = 256;

constinit Relaxed<bool> kernel_lacks_scan;
constinit Relaxed<bool> scan_lacks_guards;

long scan(File pagemap, ScanRequest request, VisitRange visit) {
  alignas(ScanRegion) std::array<char, 256 * sizeof(ScanRegion)> space;
  request.regions = address_of(space.data());
  request.region_count = space.size() / sizeof(ScanRegion);
  while (!request.memory.empty()) {
    const long count = call(SYS_ioctl, pagemap.number(), _IOWR('f', 16, ScanRequest), &request);
    if (count < 0) return count;
    for (long index = 0; index < count; ++index) {
      visit(pointer_to<ScanRegion>(request.regions)[index].memory);
    }
    // Some kernels report a stale end when the walk has in fact finished.
    if (static_cast<std::size_t>(count) < request.region_count) break;
    request.memory.start = request.reached;
  }
  return 0;
}

// `read` fills an entry for each page of a piece, and `wanted` judges one.
template <typename Entry, typename Read, typename Wanted>
bool for_each_wanted(Range memory, Read read, Wanted wanted, VisitRange visit) {
  std::array<Entry, 2048> entries;
  RangeJoiner joiner(visit);
  for (Address at = memory.start; at < memory.end; at += entries.size() * kPageSize) {
    const Range piece = memory.within(Range::sized(at, entries.size() * kPageSize));
    if (!read(piece, entries.data())) return false;
    for (std::size_t page = 0; page < piece.size() / kPageSize; ++page) {
      if (wanted(entries[page])) joiner(Range::sized(at + page * kPageSize, kPageSize));
    }
  }
  return true;
}

// Returns the pages whose entries were read. The file ends with the address space.
Range read_entries(File pagemap, Range pages, std::uint64_t* entries) {
  const long bytes = pagemap.read_at(pages.start / kPageSize * sizeof *entries, entries,
                                     pages.size() / kPageSize * sizeof *entries);
  return Range::sized(pages.start, std::max(bytes, 0L) / sizeof *entries * kPageSize);
}

}  // namespace

bool PagemapWindow::read(File pagemap, Range pages, std::uint64_t* entries) {
  if (pages.within(pages_) != pages) {
    pages_ = read_entries(pagemap, Range::sized(pages.start, kPages * kPageSize), entries_.data());
    if (pages.end > pages_.end) return false;
  }
  std::copy_n(&entries_[(pages.start - pages_.start) / kPageSize], pages.size() / kPageSize,
              entries);
  return true;
}

bool for_each_touched(File pagemap, Range memory, bool own_only, VisitRange visit,
                      PagemapWindow* window) {
  if (!pagemap.is_open()) return false;
  memory = memory.widened_to(kPageSize);
  while (!kernel_lacks_scan.get()) {
    const bool with_guards = !scan_lacks_guards.get();
    const std::uint64_t unwanted =
        kZeroPage | (own_only ? std::uint64_t{kFile} : 0) | (with_guards ? kGuard : 0);
    const ScanRequest request{
        .memory = memory, .inverted = unwanted, .all_of = unwanted, .any_of = kPresent | kSwapped};
    const long error = scan(pagemap, request, visit);
    if (error == 0) return true;
    if (error != -ENOTTY && error != -EINVAL) break;
    (with_guards ? scan_lacks_guards : kernel_lacks_scan).set(true);
  }
  const auto read = [&](Range piece, std::uint64_t* entries) {
    // Filling the window pays only if many such pieces fit in it.
    const bool small = piece.size() <= PagemapWindow::kPages / 16 * kPageSize;
    return window != nullptr && small ? window->read(pagemap, piece, entries)
                                      : read_entries(pagemap, piece, entries) == piece;
  };
  const auto wanted = [&](std::uint64_t entry) {
    const bool present_or_swapped = entry >> 62 != 0;
    const bool of_file = (entry >> 61 & 1) != 0;
    return present_or_swapped && !(own_only && of_file);
  };
  return for_each_wanted<std::uint64_t>(memory, read, wanted, visit);
}

bool for_each_cached(Range memory, VisitRange visit) {
  const auto read = [](Range piece, unsigned char* entries) {
    return call(SYS_mincore, piece.start, piece.size(), entries) == 0;
  };
  return for_each_wanted<unsigned char>(
      memory.widened_to(kPageSize), read, [](unsigned char entry) { return (entry & 1) != 0; },
      visit);
}

long for_each_written(File pagemap, Range memory, WrittenScan how, VisitRange visit) {
  // An absent page is left unprotected, so it counts as written as soon as it appears.
  return scan(pagemap,
              {.flags = kRequireRegistered | (how.protect ? std::uint64_t{kProtectMatches} : 0),
               .memory = memory,
               .all_of = kWritten,
               .any_of = how.all_present ? 0 : kPresent | kSwapped,
               .reported = how.all_present ? std::uint64_t{kWritten} : 0},
              visit);
}

bool swap_is_in_use() {
  struct sysinfo system {};
  return call(SYS_sysinfo, &system) != 0 || system.totalswap != system.freeswap;
}

}  // namespace gleaner::os
