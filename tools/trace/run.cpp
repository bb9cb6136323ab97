#include "tools/trace/run.h"

#include <fmt/core.h>

#include <algorithm>

namespace gleaner::tools::trace {
namespace {

Totals totals_of(const CycleRecord& cycle) {
  const auto real = [](auto figure) { return static_cast<double>(figure); };
  return {.cycles = real(cycle.cancelled.empty()),
          .cancelled = real(!cycle.cancelled.empty()),
          .surveys = real(cycle.survey_only),
          .over_pause_target = real(cycle.over_pause_target),
          .leaked = real(cycle.leaked),
          .parked = real(cycle.parked),
          .reclaimed = real(cycle.reclaimed),
          .released = real(cycle.released),
          .stopped = real(cycle.stop_time),
          .held_back = real(cycle.held_back),
          .cpu = real(cycle.background_cpu)};
}

}  // namespace

void Tally::add(std::string_view name, std::uint64_t count) {
  if (name.empty()) return;
  auto found = counts_.find(name);
  if (found == counts_.end()) found = counts_.emplace(name, 0).first;
  found->second += count;
}

void Tally::add(const Tally& other) {
  for (const auto& [name, count] : other.counts_) add(name, count);
}

std::uint64_t Tally::operator[](std::string_view name) const {
  const auto found = counts_.find(name);
  return found == counts_.end() ? 0 : found->second;
}

std::vector<std::pair<std::string, std::uint64_t>> Tally::ranked() const {
  std::vector<std::pair<std::string, std::uint64_t>> list(counts_.begin(), counts_.end());
  std::ranges::stable_sort(list, std::greater(), [](const auto& entry) { return entry.second; });
  return list;
}

void Totals::add(const Totals& other) {
  for (const auto sum :
       {&Totals::cycles, &Totals::cancelled, &Totals::surveys, &Totals::over_pause_target,
        &Totals::leaked, &Totals::parked, &Totals::reclaimed, &Totals::released, &Totals::stopped,
        &Totals::held_back, &Totals::cpu}) {
    this->*sum += other.*sum;
  }
}

void Run::add(const Event& event, bool keeps_cycles) {
  const CycleRecord& cycle = event.cycle;
  if (!has_cycles()) first_number = cycle.number;
  if (last_start == 0) first_start = cycle.started;
  if (epoch == 0 && event.unix_time - cycle.duration > cycle.started) {
    epoch = event.unix_time - cycle.duration - cycle.started;
  }
  last_number = cycle.number;
  // A cancelled cycle has no time in a text trace.
  last_start = std::max(last_start, cycle.started);
  peak_resident = std::max(peak_resident, cycle.resident);
  totals.add(totals_of(cycle));
  triggers.add(cycle.trigger);
  if (keeps_cycles) {
    cycles.push_back({without_texts(cycle), std::string(cycle.trigger), std::string(cycle.barrier),
                      std::string(cycle.cancelled)});
    cycles.back().figures.started = last_start;
  }
  if (!cycle.cancelled.empty()) return cancellations.add(cycle.cancelled);
  if (!cycle.survey_only) barriers.add(cycle.barrier);
  last = without_texts(cycle);
  points.push_back({cycle.started, cycle.survey_only ? -1 : cycle.longest_stop,
                    static_cast<float>(cycle.leaked), static_cast<float>(cycle.live),
                    static_cast<float>(cycle.disk_used)});
}

void Run::append(Run&& later) {
  if (!has_cycles()) first_number = later.first_number;
  if (last_start == 0) first_start = later.first_start;
  if (epoch == 0) epoch = later.epoch;
  last_number = later.last_number;
  last_start = std::max(last_start, later.last_start);
  if (!later.points.empty()) last = later.last;
  peak_resident = std::max(peak_resident, later.peak_resident);
  totals.add(later.totals);
  triggers.add(later.triggers);
  barriers.add(later.barriers);
  cancellations.add(later.cancellations);
  points.insert(points.end(), later.points.begin(), later.points.end());
  std::ranges::move(later.cycles, std::back_inserter(cycles));
}

std::string Run::title() const {
  std::string text = process != 0 ? fmt::format("process {}", process) : "a process";
  if (!program.empty()) text += fmt::format(" ({})", program);
  return source.empty() ? text : fmt::format("{} in {}", text, source);
}

}  // namespace gleaner::tools::trace
