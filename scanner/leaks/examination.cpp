#include "scanner/leaks/examination.h"

#include <tuple>

#include "scanner/leaks/evidence.h"

namespace gleaner::leaks {
namespace {

// By then it is clear whether a site's losses are mostly direct. More would read more garbage.
constexpr std::uint64_t kEnoughTraced = 64;
// Matching offsets reads the whole heap, so it is only for a site's first few losses.
constexpr std::uint64_t kEnoughMatched = 4;

constinit os::List<Suspect> suspects{std::size_t{1} << 26};

template <typename Visit>
void for_each_condemned(std::span<Tracked> all, Sites& sites, Visit visit) {
  for (Tracked& tracked : all) {
    if (tracked.fate != Tracked::Fate::kCondemned) continue;
    if (Site* site = sites.of(tracked.stack); site != nullptr) visit(tracked, *site);
  }
}

}  // namespace

void examine_condemned(const scanner::MarkTable& table, std::span<Tracked> all, Sites& sites,
                       bool thorough, bool in_a_hurry) {
  bool traces = thorough;
  bool matches = false;
  suspects.clear();
  for_each_condemned(all, sites, [&](const Tracked& tracked, const Site& site) {
    traces |= site.traced < kEnoughTraced;
    matches |= thorough && site.matched < kEnoughMatched;
    const std::size_t size = table.at(tracked.block).marks().slot_size;
    std::ignore = suspects.push({Range::sized(tracked.block, size), 0, false});
  });
  // It reads all the garbage, which a fast leak would pay for in memory and throughput.
  constexpr int kRestPerWork = 50;
  static constinit Nanos next_trace = 0;
  const Nanos start = os::now();
  traces = traces && (thorough || (start >= next_trace && !in_a_hurry));
  if (traces) {
    count_pointers_from_lost(table, {suspects.begin(), suspects.size()});
    next_trace = start + (os::now() - start) * kRestPerWork;
  }
  if (matches) match_offsets(table, {suspects.begin(), suspects.size()});

  const Suspect* suspect = suspects.begin();
  for_each_condemned(all, sites, [&](Tracked& tracked, Site& site) {
    if (suspect == suspects.end() || suspect->block.start != tracked.block) return;
    tracked.indirect = traces ? suspect->pointers > 0 : site.traced_indirect * 2 > site.traced;
    site.traced += traces ? 1 : 0;
    site.traced_indirect += traces && tracked.indirect ? 1 : 0;
    site.matched += matches ? 1 : 0;
    site.matched_offset += suspect->matches_offset ? 1 : 0;
    ++suspect;
  });
}

}  // namespace gleaner::leaks
