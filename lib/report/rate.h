// Every rate that gleaner tells is for an hour.
#pragma once

#include <algorithm>

#include "lib/base/units.h"

namespace gleaner {

inline constexpr Nanos kHour = 3600 * kSecond;

constexpr double per_hour(double amount, Nanos time) {
  return amount * kHour / static_cast<double>(std::max<Nanos>(time, 1));
}

}  // namespace gleaner
