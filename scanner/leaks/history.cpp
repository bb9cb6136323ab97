#include "scanner/leaks/history.h"

#include <algorithm>
#include <tuple>

namespace gleaner::leaks {

void History::append(Moment moment) {
  Moment* last = points_.size() > 0 ? points_.end() - 1 : nullptr;
  if (last != nullptr && step_ != 0 && last->uptime / step_ == moment.uptime / step_) {
    moment.longest_stop = std::max(moment.longest_stop, last->longest_stop);
    *last = moment;
  } else {
    std::ignore = points_.push(moment);
  }
}

void History::add(Moment moment) {
  while (points_.size() == kMost) {
    step_ = step_ != 0 ? 2 * step_ : moment.uptime / Nanos{kMost / 2} + 1;
    const std::span<const Moment> before = all();
    points_.clear();
    for (const Moment& point : before) append(point);
  }
  append(moment);
}

void History::forget() {
  points_.clear();
  step_ = 0;
}

}  // namespace gleaner::leaks
