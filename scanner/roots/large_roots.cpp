#include "scanner/roots/large_roots.h"

#include <algorithm>
#include <tuple>

#include "lib/base/relaxed.h"
#include "lib/os/page_scan.h"
#include "scanner/world/process_files.h"

namespace gleaner::roots {
namespace {

// Scanning this much takes about 50 microseconds of the pause, and watching it is not free either.
constexpr std::size_t kLeastUsedBytes = 512 * kKiB;

enum class Watch { kNotYet, kOn, kBroken };

constinit os::List<Range> large_roots{std::size_t{1} << 20};
constinit Watch state = Watch::kNotYet;
constinit Relaxed<bool> forbidden;

bool can_be_watched(const Mapping& mapping) {
  return mapping.writable && !mapping.shared && !mapping.of_file && !mapping.main_stack &&
         mapping.memory.size() >= kLeastUsedBytes;
}

bool read_written(Range memory, Range whole, bool protect, CarefulReader& reader) {
  // A pointer may straddle the edge of a page.
  return os::for_each_written(world::process_files.pagemap, memory, protect, [&](Range run) {
           reader.read(Range{run.start - sizeof(Address), run.end + sizeof(Address)}.within(whole));
         }) == 0;
}

}  // namespace

void forget_large_roots() {
  large_roots.clear();
  state = Watch::kNotYet;
}

void consider_as_large_root(const Mapping& mapping, std::size_t used_bytes) {
  if (can_be_watched(mapping) && used_bytes >= kLeastUsedBytes) {
    std::ignore = large_roots.push(mapping.memory);
  }
}

std::size_t clean_large_roots(bool (*watch)(Range), Scan scan) {
  if (watch == nullptr || forbidden.get() || state == Watch::kBroken) return 0;
  CarefulReader reader(scan);
  for (const Range root : large_roots) {
    if (state == Watch::kNotYet) watch(root);
    for_each_piece(root, os::kMostToProtectAtOnce, [&](Range piece) {
      // Where part has been mapped afresh, the scan protects what lies before and then fails.
      if (!read_written(piece, root, true, reader))
        reader.read_used_pages(piece, Backing::kAnonymous, true);
    });
  }
  state = reader.finish() ? Watch::kOn : Watch::kBroken;
  return reader.bytes() / kPageSize;
}

// A mapping is registered as a whole or not at all, since the kernel splits it where that changes.
bool read_if_watched(const Mapping& mapping, CarefulReader& reader) {
  const auto overlaps = [&](Range root) { return !root.within(mapping.memory).empty(); };
  return state == Watch::kOn && can_be_watched(mapping) &&
         std::ranges::any_of(large_roots, overlaps) &&
         read_written(mapping.memory, mapping.memory, false, reader);
}

void stop_watching_large_roots() { state = Watch::kNotYet; }

void leave_roots_unwatched() { forbidden.set(true); }

}  // namespace gleaner::roots
