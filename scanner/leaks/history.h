// The course of memory over the process's life, in a bounded number of points.
#pragma once

#include <span>

#include "lib/os/table.h"

namespace gleaner::leaks {

struct Moment {
  Nanos uptime;
  std::uint64_t live;
  std::uint64_t lost;  // This and the next are running totals.
  std::uint64_t parked;
  std::uint64_t resident;
  Nanos longest_stop;  // Since the point before.
};

class History {
 public:
  static constexpr std::size_t kMost = 512;

  // The latest moment is always kept, and the others about evenly in time.
  void add(Moment moment);
  [[nodiscard]] std::span<const Moment> all() const { return {points_.begin(), points_.size()}; }
  void forget();

 private:
  void append(Moment moment);

  os::List<Moment> points_{kMost};
  Nanos step_ = 0;  // There is at most one point in each step of time. Zero until it first fills.
};

}  // namespace gleaner::leaks
