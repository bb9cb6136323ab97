// A value that is chosen on first use, without a lock.
#pragma once

#include <atomic>

namespace gleaner {

// `place` is zero until then. Several threads may choose at once, and the first to finish wins.
template <typename T, typename Choose>
T settle(std::atomic<T>& place, Choose choose) {
  T known = place.load();
  if (known != 0) return known;
  const T mine = choose();
  return place.compare_exchange_strong(known, mine) ? mine : known;
}

}  // namespace gleaner
