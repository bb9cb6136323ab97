// Whether a series of estimates is still rising. Numbers in, numbers out.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "lib/base/units.h"

namespace gleaner::leaks {

// The cycles that are remembered: many of the latest, and ever fewer of the older ones.
class Checkpoints {
 public:
  static constexpr std::size_t kMost = 16;

  struct Checkpoint {
    Nanos time;        // Since sampling began.
    double heap;       // All that was reached, which is exact.
    std::size_t slot;  // Where each site keeps its own figure.
  };

  // Returns the new checkpoint's slot, which an older one may have given up.
  std::size_t add(Nanos time, double heap);

  // Oldest first.
  [[nodiscard]] std::span<const Checkpoint> all() const { return {points_.data(), count_}; }

 private:
  std::array<Checkpoint, kMost> points_{};
  std::size_t count_ = 0;
};

using Series = std::array<float, Checkpoints::kMost>;  // Bytes, by slot.

struct Growth {
  double bytes;  // Above the lowest figure remembered.
  double bytes_per_hour;
};

// Growth is a rise, beyond chance, in two periods running, that has not died away in the second.
// `grain` is an estimate's variance divided by its value: zero if every block is sampled.
std::optional<Growth> find_growth(const Checkpoints& checkpoints, const Series& series,
                                  double grain);

double per_hour(double amount, Nanos time);

}  // namespace gleaner::leaks
