// Follows each sampled block from cycle to cycle, until it is freed. Only the collector uses it.
//
// Invariant [tracked-is-old]: only whitening makes a slot old, and the tracker is there.
// So a tracked block is still the same one exactly while its slot is old, leaked, parked or pinned.
#pragma once

#include <span>

#include "lib/sampling/sampler.h"
#include "scanner/mark/mark_table.h"

namespace gleaner::leaks {

struct Tracked {
  enum class Fate : std::uint8_t {
    kUnproven,  // Not reached, but only by a survey.
    kReached,
    kCondemned,  // Found lost in this cycle, and yet to be examined.
    kLost,
    kReclaimed,  // Lost, and its address means nothing now.
  };

  Address block;
  Nanos born;
  // What it stands for: itself, the blocks that chance passed over, and those merged into it.
  double blocks;
  double bytes;
  std::uint32_t samples;
  sampling::StackId stack;
  std::uint8_t size_class;
  Fate fate;
  bool indirect;   // Another lost block points to it.
  bool came_back;  // It was lost before, and then reached or touched.

  [[nodiscard]] bool is_lost() const { return fate >= Fate::kCondemned; }
};

class Tracker {
 public:
  // Past this, lost samples that are alike are merged. Their sums stay exact, but a `free` of one
  // takes all or none of the others with it.
  static constexpr std::size_t kMostLost = 16384;

  // Is told of each lost sample that the program frees after all.
  using OnFreedLater = void (*)(const Tracked&);
  constexpr explicit Tracker(OnFreedLater on_freed_later) : on_freed_later_(on_freed_later) {}

  // Takes over the new samples while `whitening` runs, and returns its result.
  [[nodiscard]] bool whiten(FunctionRef<bool(scanner::MarkTable::MakeOld)> whitening);

  // After marking and before the sweep.
  void judge(const scanner::MarkTable& table, bool confirmed);
  // Ends the fate kCondemned.
  void settle(Tracked::Fate fate);
  // At any time between cycles: notices what has become of the lost.
  void review_lost();

  // In address order.
  [[nodiscard]] std::span<Tracked> all() const { return {list().begin(), list().size()}; }

  // For the child of a fork.
  void forget();

 private:
  using List = os::List<Tracked>;
  class Ageing;
  static constexpr std::size_t kMostTracked = std::size_t{1} << 26;

  [[nodiscard]] const List& list() const { return lists_[turn_]; }
  bool survives(Tracked& tracked, heap::State state) const;
  void keep_if(FunctionRef<bool(Tracked&)> wanted);
  void merge_lost();

  OnFreedLater on_freed_later_;
  std::array<List, 2> lists_{List{kMostTracked}, List{kMostTracked}};
  std::size_t turn_ = 0;
  std::size_t merge_at_ = kMostLost;
};

}  // namespace gleaner::leaks
