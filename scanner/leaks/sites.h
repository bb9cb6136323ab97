// What is known of each call stack, summed from its tracked blocks. Only the collector uses it.
#pragma once

#include "scanner/leaks/growth.h"
#include "scanner/leaks/tracker.h"

namespace gleaner::leaks {

struct Amount {
  double bytes;
  double blocks;
};

struct Site {
  // Gathered over time.
  std::uint64_t fingerprint;
  std::uint64_t freed_later;
  std::uint64_t traced, traced_indirect;  // Lost samples that pointers were looked for to.
  std::uint64_t matched, matched_offset;  // The same for offsets.
  Series reached_before;

  struct Sums {
    std::uint64_t samples, lost_samples;
    Amount direct, indirect, reached;
    double came_back_bytes;
    double variance;                           // Of the bytes reached.
    double reached_anew;                       // Allocated since the last checkpoint.
    std::array<double, 2> reached_from_spurt;  // Allocated in each half of it.
    Nanos first_lost_born;
  } sums;

  [[nodiscard]] double lost_bytes() const { return sums.direct.bytes + sums.indirect.bytes; }
};

// One entry of the report.
struct Finding {
  sampling::StackId stack;
  const Site* site;
  double doubtful_bytes;
  double lost_per_hour;
  std::optional<Growth> growth;
};

// The sweep counts each class's lost blocks exactly. Scaling a class's samples to that count takes
// most of the chance out of an estimate, and all of it if one site leaks in the class.
class Calibration {
 public:
  void add_exact(heap::SizeClass size_class, std::size_t blocks);
  void add_sample(const Tracked& lost);
  [[nodiscard]] double factor(heap::SizeClass size_class) const;

 private:
  struct Counts {
    double exact, estimated, samples;
  };
  std::array<Counts, heap::kClassCount> counts_{};
};

class Sites {
 public:
  // Null if there is no memory.
  Site* of(sampling::StackId stack);

  // Both replace the sums. The first also remembers the moment, with the bytes reached in all and
  // the heap's usage.
  void note_cycle(std::span<const Tracked> all, Nanos time, std::size_t reached, std::size_t usage);
  void sum_up(std::span<const Tracked> all);

  // After the last cycle, and before the sums. Nothing can grow any further, so from now on growth
  // is of interest only if the sites have had `min_growth` between them.
  void note_exit(Nanos time, std::size_t reached, std::size_t min_growth);

  // The sites that are lost or growing, the largest first. Good until the next call of any kind.
  std::span<const Finding> findings(Nanos sampling_began, Nanos last_cycle);

  Calibration& calibration() { return calibration_; }

  // For the child of a fork.
  void forget();

 private:
  void add_checkpoint(Nanos time, std::size_t reached);
  [[nodiscard]] std::optional<Growth> growth_of(const Site& site, Nanos sampling_began) const;
  [[nodiscard]] bool is_growth_of_interest(Nanos sampling_began) const;

  os::Table<Site> sites_{sampling::kMostStacks};
  std::size_t used_ = 0;
  Checkpoints checkpoints_;
  std::optional<Spurt> spurt_;
  double least_growth_ = 0;
  Calibration calibration_;
  os::List<Finding> findings_{sampling::kMostStacks};
};

}  // namespace gleaner::leaks
