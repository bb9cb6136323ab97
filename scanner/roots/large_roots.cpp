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
constinit os::List<Range> cleaned{std::size_t{1} << 24};
constinit Watch state = Watch::kNotYet;
constinit Relaxed<bool> forbidden;

bool can_be_watched(const Mapping& mapping) {
  return mapping.writable && !mapping.shared && !mapping.of_file && !mapping.main_stack &&
         mapping.memory.size() >= kLeastUsedBytes;
}

bool for_each_written(Range memory, Range whole, bool protect, FunctionRef<void(Range)> visit) {
  // A pointer may straddle the edge of a page.
  return os::for_each_written(world::process_files.pagemap, memory, {protect}, [&](Range run) {
           visit(Range{run.start - sizeof(Address), run.end + sizeof(Address)}.within(whole));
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

void clean_large_roots(bool (*watch)(Range)) {
  cleaned.clear();
  if (watch == nullptr || forbidden.get() || state == Watch::kBroken) return;
  bool whole = true;
  const auto note = [&](Range pages) { whole &= cleaned.push(pages); };
  for (const Range root : large_roots) {
    if (state == Watch::kNotYet) watch(root);
    for_each_piece(root, os::kMostToProtectAtOnce, [&](Range piece) {
      // Where part has been mapped afresh, the scan protects what lies before and then fails.
      if (!for_each_written(piece, root, true, note) &&
          !for_each_used_page(piece, Backing::kAnonymous, note)) {
        note(piece);
      }
    });
  }
  state = whole ? Watch::kOn : Watch::kBroken;
}

std::size_t scan_cleaned_roots(Scan scan) {
  CarefulReader reader(scan);
  for (const Range pages : cleaned) reader.read(pages);
  cleaned.clear();
  if (!reader.finish() && state == Watch::kOn) state = Watch::kBroken;
  return reader.bytes() / kPageSize;
}

// A mapping is registered as a whole or not at all, since the kernel splits it where that changes.
bool read_if_watched(const Mapping& mapping, CarefulReader& reader) {
  const auto overlaps = [&](Range root) { return root.overlaps(mapping.memory); };
  return state == Watch::kOn && can_be_watched(mapping) &&
         std::ranges::any_of(large_roots, overlaps) &&
         for_each_written(mapping.memory, mapping.memory, false,
                          [&](Range pages) { reader.read(pages); });
}

void stop_watching_large_roots() { state = Watch::kNotYet; }

void leave_roots_unwatched() { forbidden.set(true); }

}  // namespace gleaner::roots
