// Under GLEANER_STRESS, cycles take every way through the collector in turn. The periods have no
// common factor with one another, nor with the pairs in which cycles come under quarantine.
#pragma once

#include <cstdint>

namespace gleaner::scanner::stress {

constexpr bool surveys_first(std::uint64_t cycle) { return cycle % 3 == 1; }
constexpr bool marks_in_parallel(std::uint64_t cycle) { return cycle % 5 < 2; }
// Seldom, since it leaves the barrier untried.
constexpr bool tries_one_stop(std::uint64_t cycle) { return cycle % 7 == 0; }

}  // namespace gleaner::scanner::stress
