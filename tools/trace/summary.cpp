#include "tools/trace/summary.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "lib/report/rate.h"

namespace gleaner::tools::trace {
namespace {

using Points = std::deque<Point>;

constexpr std::size_t kEnoughForTrend = 8;

std::optional<double> rate_of(double amount, Nanos time) {
  return time > 0 ? std::optional(per_hour(amount, time)) : std::nullopt;
}

// The last point at or before that share of the run's time, and never the very last.
Points::const_iterator point_at(const Points& points, double share) {
  const double time = std::lerp(static_cast<double>(points.front().time),
                                static_cast<double>(points.back().time), share);
  return std::prev(std::partition_point(points.begin() + 1, points.end() - 1,
                                        [time](const Point& point) { return point.time <= time; }));
}

// What a cycle finds was leaked before it began, so `from` only marks the time.
std::optional<double> leak_rate_after(const Points::const_iterator& from, const Points& points) {
  const double leaked =
      std::accumulate(from + 1, points.end(), 0.0,
                      [](double sum, const Point& point) { return sum + point.leaked; });
  return rate_of(leaked, points.back().time - from->time);
}

// A heap that grew at start-up and then settled is no news.
std::optional<double> steady_live_growth(const Points& points) {
  const Point& half = *point_at(points, 0.5);
  const Point& three_quarters = *point_at(points, 0.75);
  const Point& last = points.back();
  const double growth = last.live - half.live;
  const bool large = growth > std::max(16.0 * kMiB, 0.2 * half.live);
  const bool steady =
      last.live - three_quarters.live > growth / 4 && three_quarters.live >= half.live;
  return large && steady ? rate_of(growth, last.time - half.time) : std::nullopt;
}

std::optional<double> time_until_disk_limit(const Run& run, const Point& from) {
  const Point& last = run.points.back();
  const std::optional<double> rate = rate_of(last.disk - from.disk, last.time - from.time);
  if (run.last.disk_limit == 0) return std::nullopt;
  const double room =
      static_cast<double>(run.last.disk_limit) - static_cast<double>(run.last.disk_used);
  // Parking stops at the first batch that does not fit.
  if (room < 0.5 * run.last.leaked && run.last.parked == 0) return 0;
  if (rate.value_or(0) <= 0) return std::nullopt;
  return std::max(room, 0.0) / *rate * kHour;
}

std::optional<Percentiles> stop_percentiles(const Points& points) {
  std::vector<Nanos> stops;
  for (const Point& point : points) {
    if (point.longest_stop >= 0) stops.push_back(point.longest_stop);
  }
  if (stops.empty()) return std::nullopt;
  const auto nearest_rank = [&](std::size_t percent) -> double {
    const auto place = stops.begin() + (stops.size() * percent + 99) / 100 - 1;
    std::nth_element(stops.begin(), place, stops.end());
    return *place;
  };
  return Percentiles{nearest_rank(50), nearest_rank(90), nearest_rank(99), nearest_rank(100)};
}

}  // namespace

Summary summarise(const Run& run) {
  Summary summary;
  const Points& points = run.points;
  const bool from_start = run.first_number == 1;
  const double end =
      std::max<double>(run.last_start, static_cast<double>(run.last.started) + run.last.duration);
  summary.span = end - (from_start ? 0 : run.first_start);
  if (summary.span > 0) summary.cpu_share = run.totals.cpu / summary.span;
  summary.stops = stop_percentiles(points);
  if (points.empty()) return summary;

  Point earlier = from_start ? Point{} : points.front();
  summary.leak_rate = from_start ? rate_of(run.totals.leaked, points.back().time)
                                 : leak_rate_after(points.begin(), points);
  if (points.size() >= kEnoughForTrend) {
    const auto recent = point_at(points, 0.75);
    summary.recent_leak_rate = leak_rate_after(recent, points);
    summary.live_growth_rate = steady_live_growth(points);
    earlier = *recent;
  }
  summary.time_until_disk_limit = time_until_disk_limit(run, earlier);
  return summary;
}

}  // namespace gleaner::tools::trace
