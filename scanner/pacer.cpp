#include "scanner/pacer.h"

#include <algorithm>

namespace gleaner::scanner {
namespace {

constexpr std::size_t kNever = SIZE_MAX / 4;
// The growth during one cycle, times this, keeps cycles to a quarter of the time.
constexpr std::size_t kRunways = 4;

std::size_t least_growth(const Config& config) {
  return std::clamp<std::size_t>(config.min_growth, 1, kNever);
}

std::size_t stuck_bytes(const Baseline& baseline) {
  return minus_or_zero(baseline.usage, baseline.live);
}

// Leaks that stay in memory cost each cycle less than live data does, but not nothing.
std::size_t work_of_cycle(const Baseline& baseline) {
  return baseline.live + baseline.roots + stuck_bytes(baseline) / 4;
}

std::size_t growth_by_percent(const Config& config, const Baseline& baseline) {
  if (!config.percent) return kNever;
  const std::size_t growth = work_of_cycle(baseline) / 100 * *config.percent;
  if (!baseline.parks) return growth;
  // Leaks that wait for their neighbours to be freed take up the room for new ones.
  return std::max({growth / 4, minus_or_zero(growth, stuck_bytes(baseline)),
                   std::min(growth, kRunways * baseline.runway)});
}

// A third of the room, since the heap goes on growing while a cycle runs. The floor keeps a heap
// whose live data fills the limit from being collected without pause.
std::size_t growth_under(std::size_t memory_limit, const Config& config, const Baseline& baseline) {
  const std::size_t room = minus_or_zero(memory_limit / 10 * 9, baseline.usage + baseline.roots);
  return std::max({room / 3, work_of_cycle(baseline) / 16, std::min(least_growth(config), kMiB)});
}

// Unlike leaks, a quarantine is paid for by healthy programs, so it is kept much smaller. More than
// twice the usual saved the real programs little time, and doubled the memory of several.
std::size_t room_for_quarantine(const Config& config, const Baseline& baseline,
                                std::size_t growth) {
  const std::size_t usual =
      least_growth(config) / 2 + std::min(growth, 16 * work_of_cycle(baseline)) / 16;
  const std::size_t needed = kRunways * std::min(growth, baseline.freed_meanwhile);
  return std::clamp<std::size_t>(std::clamp(needed, usual, 2 * usual), 1, growth);
}

}  // namespace

Pace plan_pace(const Config& config, const Baseline& baseline,
               std::optional<std::size_t> memory_limit) {
  const std::size_t least = least_growth(config);
  std::size_t growth = std::max(least, growth_by_percent(config, baseline));
  if (memory_limit) growth = std::min(growth, growth_under(*memory_limit, config, baseline));
  const std::size_t quarantine =
      config.quarantine ? room_for_quarantine(config, baseline, growth) : 0;
  // A cycle that will remove something starts early, so as to end at the goal.
  const std::size_t floor = baseline.usage + quarantine;
  const std::size_t goal = floor + growth;
  const std::size_t trigger = goal - (baseline.leaking ? std::min(baseline.runway, growth / 2) : 0);
  const bool holds_back = baseline.leaking || baseline.expects_garbage;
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
