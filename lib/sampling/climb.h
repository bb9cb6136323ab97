// When the heap rose to each size that it has not fallen below since. It is told of the heap at
// each sample, so it knows how the heap grew even if no cycle ran meanwhile.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/units.h"

namespace gleaner::sampling {

class Climb {
 public:
  struct Instant {
    Nanos time;
    std::uint64_t samples;  // The time by allocation.
    std::size_t peak;       // The largest heap until then.
  };

  void note_sample(Nanos time, std::size_t heap) {
    latest_ = {time, latest_.samples + 1, std::max(latest_.peak, heap)};
    const std::size_t steps = step_of(heap) + 1;
    for (; steps_ < steps; ++steps_) reached_[steps_] = latest_;
    steps_ = steps;
  }

  // The size is rounded down, by under a sixty-fourth. One that was not reached gives the latest
  // sample.
  [[nodiscard]] Instant reached(std::size_t heap) const {
    return step_of(heap) < steps_ ? reached_[step_of(heap)] : latest_;
  }

 private:
  static constexpr std::size_t kStepsToDouble = 64;
  static constexpr std::size_t kDoublings = 24;  // From 64 KiB to the largest heap.

  // Like a floating-point number: the exponent, and then the leading digits.
  static constexpr std::size_t step_of(std::size_t heap) {
    const std::size_t kibibytes = std::max(heap / kKiB, kStepsToDouble);
    const std::size_t doublings = std::bit_width(kibibytes / kStepsToDouble) - 1;
    return std::min(doublings * kStepsToDouble + (kibibytes >> doublings) - kStepsToDouble,
                    kDoublings * kStepsToDouble - 1);
  }

  std::array<Instant, kDoublings * kStepsToDouble> reached_{};
  std::size_t steps_ = 0;
  Instant latest_{};
};

}  // namespace gleaner::sampling
