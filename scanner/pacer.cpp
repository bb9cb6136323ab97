#include "scanner/pacer.h"

#include <algorithm>

namespace gleaner::scanner {

Pace plan_pace(const Config& config, const Baseline& baseline,
               std::optional<std::size_t> memory_limit) {
  constexpr std::size_t kNever = SIZE_MAX / 4;
  const std::size_t least = std::clamp<std::size_t>(config.min_growth, 1, kNever);
  // Leaks that stay in memory cost each cycle less than live data does, but not nothing.
  const std::size_t stuck = baseline.usage - std::min(baseline.usage, baseline.live);
  const std::size_t work = baseline.live + baseline.roots + stuck / 4;
  std::size_t growth = config.percent ? work / 100 * *config.percent : kNever;
  // Those that wait for their neighbours to be freed take up the room for new ones, as long as
  // cycles run no more than a quarter of the time.
  if (baseline.parks && config.percent) {
    growth = std::max(
        {growth / 4, growth - std::min(growth, stuck), std::min(growth, 4 * baseline.runway)});
  }
  growth = std::max(least, growth);

  if (memory_limit) {
    // A third of the room, since the heap goes on growing while a cycle runs. The floor keeps a
    // heap whose live data fills the limit from being collected without pause.
    const std::size_t usable = *memory_limit / 10 * 9;
    const std::size_t room = usable - std::min(usable, baseline.usage + baseline.roots);
    growth = std::min(growth, std::max({room / 3, work / 16, std::min(least, kMiB)}));
  }
  // Unlike leaks, a quarantine is paid for by healthy programs, so it is kept smaller, as long as
  // cycles run no more than a quarter of the time.
  const std::size_t usual = least / 2 + std::min(growth, 16 * work) / 16;
  const std::size_t quarantine =
      config.quarantine
          ? std::clamp<std::size_t>(std::max(usual, 4 * std::min(growth, baseline.freed_meanwhile)),
                                    1, growth)
          : 0;
  // A cycle that will remove something starts early, so as to end at the goal.
  const std::size_t floor = baseline.usage + quarantine;
  const std::size_t goal = floor + growth;
  const std::size_t trigger = goal - (baseline.leaking ? std::min(baseline.runway, growth / 2) : 0);
  const bool holds_back = baseline.leaking || baseline.releasing;
  return {.grown = std::min(trigger, floor + least),
          .trigger = trigger,
          .hold_back = holds_back ? goal + std::max(growth / 2, 4 * kMiB) : SIZE_MAX,
          .headroom = growth,
          .quarantine = config.quarantine ? quarantine : SIZE_MAX};
}

Nanos time_to_hold_back(const Pace& pace, std::size_t usage, std::size_t bytes) {
  if (usage < pace.hold_back) return 0;
  // At first the program may still grow by about 500 MiB a second. That is halved for each eighth
  // of the headroom that it goes over by.
  constexpr Nanos kPerKiB = 2 * kMicrosecond;
  constexpr Nanos kLongest = 250 * kMillisecond;
  const std::size_t eighths = (usage - pace.hold_back) / (std::max(pace.headroom, 4 * kMiB) / 8);
  const auto kibibytes = static_cast<Nanos>(std::clamp(bytes, 64 * kKiB, kGiB) / kKiB);
  return std::min(kLongest, kibibytes * kPerKiB << std::min<std::size_t>(eighths, 12));
}

bool is_worth_confirming(const Config& config, std::size_t lost, std::size_t live) {
  // What is passed over stays white, and adds up until it is worth it.
  return lost > std::max(std::min<std::size_t>(config.min_growth, 64 * kMiB) / 8, live / 64);
}

}  // namespace gleaner::scanner
