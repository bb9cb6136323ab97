#include "scanner/leaks/growth.h"

#include <algorithm>
#include <tuple>

#include "lib/report/rate.h"

namespace gleaner::leaks {
namespace {

using Checkpoint = Checkpoints::Checkpoint;

// Growth has died away if a period has less than this share of the rise in the one before. More
// would miss a leak that follows an uneven load.
constexpr double kLeastShareOfRise = 1.0 / 4;

// Whether `difference` is over three standard deviations, if `turnover` came or went to make it.
bool is_beyond_chance(double difference, double turnover, double grain) {
  return difference > 0 && difference * difference > 9 * turnover * grain;
}

// A block that is there at both times adds no chance to their difference.
double turnover_between(const Level& earlier, const Level& later) {
  return std::min(later.bytes - earlier.bytes + 2 * (later.departed - earlier.departed),
                  later.bytes + earlier.bytes);
}

// Where every block is sampled nothing is chance, and the odd buffer would count as a rise.
double least_rise_of(double bytes) { return std::max(double{64 * kKiB}, bytes / 64); }

}  // namespace

std::size_t Checkpoints::add(Nanos time, double heap) {
  std::size_t slot = count_;
  if (count_ == kMost) {
    // The one to go leaves the smallest gap for its age.
    const auto gap_without = [&](std::size_t index) {
      const Nanos after = index + 1 < kMost ? points_[index + 1].time : time;
      return static_cast<double>(after - points_[index - 1].time) /
             static_cast<double>(time - points_[index - 1].time + 1);
    };
    std::size_t spare = 1;
    for (std::size_t index = 2; index < kMost; ++index) {
      if (gap_without(index) < gap_without(spare)) spare = index;
    }
    slot = points_[spare].slot;
    std::shift_left(points_.begin() + spare, points_.end(), 1);
    --count_;
  }
  points_[count_++] = {time, heap, slot};
  return slot;
}

std::optional<Growth> find_growth(const Checkpoints& checkpoints, const Series& series,
                                  double grain, Nanos sampling_began) {
  const std::span<const Checkpoint> points = checkpoints.all();
  if (points.size() < 3) return std::nullopt;
  const auto bytes_at = [&](const Checkpoint& point) { return double{series[point.slot].bytes}; };
  const Checkpoint& last = points.back();
  const double now = bytes_at(last);
  const auto turnover = [&](const Checkpoint& one, const Checkpoint& other) {
    const auto& [earlier, later] =
        one.time < other.time ? std::tie(one, other) : std::tie(other, one);
    return turnover_between(series[earlier.slot], series[later.slot]);
  };
  const auto is_rise = [&](const Checkpoint& from, const Checkpoint& to) {
    const double rise = bytes_at(to) - bytes_at(from);
    return rise >= least_rise_of(now) && is_beyond_chance(rise, turnover(from, to), grain);
  };
  const auto [lowest, highest] = std::ranges::minmax(points, {}, bytes_at);
  // What has been higher before only comes and goes.
  if (is_rise(last, highest)) return std::nullopt;

  // The shortest period that gives a clear answer decides, if it is no mere moment: a sixteenth of
  // the time observed, or five minutes, so that a leak that begins late in life shows soon.
  const Nanos shortest = std::min((last.time - sampling_began) / 16, 300 * kSecond);
  for (auto middle = points.rbegin() + 1; middle + 1 != points.rend(); ++middle) {
    const Nanos recently = last.time - middle->time;
    if (recently < shortest) continue;
    // The period before is half as long, or else as long as the checkpoints allow.
    const auto first = std::find_if(middle + 1, points.rend() - 1, [&](const Checkpoint& point) {
      return middle->time - point.time > recently / 2;
    });
    const double before = bytes_at(*first);
    const double between = bytes_at(*middle);
    if (!is_rise(*first, *middle)) continue;
    // The rate of a much shorter period is not held against a long one.
    const double times_as_long = std::min(
        2.0, static_cast<double>(recently) / static_cast<double>(middle->time - first->time));
    const double least_expected = (between - before) * kLeastShareOfRise * times_as_long;
    const double shortfall = least_expected - (now - between);
    if (is_beyond_chance(shortfall, least_expected + turnover(*middle, last), grain)) {
      return std::nullopt;
    }
    // The whole heap is counted exactly, so it can show a standstill that chance hides in one site.
    const double heap_rise = last.heap - middle->heap;
    if (shortfall > 0 && std::max(heap_rise, -heap_rise) < least_expected / 8) return std::nullopt;
    // Sampled blocks that replace ones from before sampling began look like growth too.
    if (shortfall <= 0 && is_rise(*middle, last) && heap_rise > (now - between) / 2) {
      return Growth{now - bytes_at(lowest), per_hour(now - before, last.time - first->time)};
    }
  }
  return std::nullopt;
}

std::optional<Nanos> find_settling(const sampling::Climb& climb, const Checkpoints& checkpoints,
                                   Nanos time, std::size_t reached, std::size_t usage) {
  if (checkpoints.all().empty()) return std::nullopt;
  const Checkpoint& last = checkpoints.latest();
  // A smaller rise is too fine for the climb's steps.
  if ((static_cast<double>(reached) - last.heap) * 8 < static_cast<double>(usage)) {
    return std::nullopt;
  }
  const std::size_t nearly_all = usage - usage / 32;
  // Batches that fill the heap and empty it again had this size from the first.
  const auto refilled = climb.reached(static_cast<std::size_t>(last.heap) / 2);
  if (refilled.time > last.time && refilled.peak >= nearly_all) return last.time + 1;
  const Nanos settled = std::max(climb.reached(nearly_all).time, last.time + 1);
  return settled - last.time < time - settled ? std::optional(settled) : std::nullopt;
}

std::optional<Spurt> find_spurt(const sampling::Climb& climb, std::size_t reached, Nanos exit) {
  // Destructors and exit handlers take a while, in which nothing grows.
  constexpr Nanos kWindingUp = 500 * kMillisecond;
  const auto began = climb.reached(reached / 2);
  const auto nearly_ended = climb.reached(reached - reached / 16);
  const auto latest = climb.reached(SIZE_MAX);
  // What has been as high before only comes and goes.
  if (began.peak > reached - reached / 4) return std::nullopt;
  // At a steady pace the last sixteenth takes a seventh as long as the rest, by either measure.
  if (exit - nearly_ended.time > kWindingUp + (nearly_ended.time - began.time) / 4 ||
      latest.samples - nearly_ended.samples >= nearly_ended.samples - began.samples) {
    return std::nullopt;
  }
  return Spurt{began.time, climb.reached(reached - reached / 4).time, latest.time};
}

std::optional<Growth> find_growth(const Spurt& spurt, std::array<double, 2> in_halves, double bytes,
                                  double grain) {
  const auto is_rise = [&](double rise) {
    return rise >= least_rise_of(bytes) && is_beyond_chance(rise, rise, grain);
  };
  const auto [earlier, later] = in_halves;
  if (!is_rise(earlier) || !is_rise(later) || later < earlier * kLeastShareOfRise)
    return std::nullopt;
  return Growth{bytes, per_hour(earlier + later, spurt.ended - spurt.began)};
}

}  // namespace gleaner::leaks
