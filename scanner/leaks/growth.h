// Whether a series of estimates is still rising. Numbers in, numbers out.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "lib/sampling/climb.h"

namespace gleaner::leaks {

// The cycles that are remembered: many of the latest, and ever fewer of the older ones.
class Checkpoints {
 public:
  static constexpr std::size_t kMost = 16;

  struct Checkpoint {
    Nanos time;
    double heap;       // All that was reached, which is exact.
    std::size_t slot;  // Where each site keeps its own figure.
  };

  // Returns the new checkpoint's slot, which an older one may have given up.
  std::size_t add(Nanos time, double heap);

  // Oldest first.
  [[nodiscard]] std::span<const Checkpoint> all() const { return {points_.data(), count_}; }

  // All zeros before the first.
  [[nodiscard]] const Checkpoint& latest() const { return points_[count_ > 0 ? count_ - 1 : 0]; }

 private:
  std::array<Checkpoint, kMost> points_{};
  std::size_t count_ = 0;
};

// A site's estimates at one checkpoint.
struct Level {
  float bytes;
  float departed;  // In total: bytes that one checkpoint had and the next had not.
};
using Series = std::array<Level, Checkpoints::kMost>;  // By slot.

struct Growth {
  double bytes;  // Above the lowest figure remembered.
  double bytes_per_hour;
};

// Growth is a rise, beyond chance, in two periods running, that has not died away in the second.
// `grain` is an estimate's variance divided by its value: zero if every block is sampled.
std::optional<Growth> find_growth(const Checkpoints& checkpoints, const Series& series,
                                  double grain, Nanos sampling_began);

// A cycle that finds the heap much larger does not tell when it grew. If that ended long before the
// cycle, this says when, so that the level time has a checkpoint at each end.
std::optional<Nanos> find_settling(const sampling::Climb& climb, const Checkpoints& checkpoints,
                                   Nanos time, std::size_t reached, std::size_t usage);

// The last doubling of a heap that grew until the program's exit. A program can do all that between
// two cycles, so the checkpoints may show nothing of it.
struct Spurt {
  Nanos began, halfway, ended;
};
std::optional<Spurt> find_spurt(const sampling::Climb& climb, std::size_t reached, Nanos exit);

// For a site that still holds `bytes`, of which it allocated `in_halves` during the spurt.
std::optional<Growth> find_growth(const Spurt& spurt, std::array<double, 2> in_halves, double bytes,
                                  double grain);

}  // namespace gleaner::leaks
