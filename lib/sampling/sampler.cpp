#include "lib/sampling/sampler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "lib/heap/hooks.h"
#include "lib/heap/page_map.h"
#include "lib/heap/span_pool.h"
#include "lib/os/elf_image.h"
#include "lib/sampling/misuse.h"
#include "lib/sampling/unwinder.h"

namespace gleaner::sampling {
namespace {

using heap::Slot;
using heap::State;
using Samples = os::List<Sample>;

constexpr std::size_t kMostSamples = std::size_t{1} << 26;
// Pruning sorts the list with the lock held. More would keep more samples of freed blocks.
constexpr std::size_t kLeastToPrune = 1024;

constinit std::array<Samples, 2> lists{Samples{kMostSamples}, Samples{kMostSamples}};
constinit std::size_t turn = 0;  // The list being filled. The other is the collector's.
constinit std::size_t prune_at = kLeastToPrune;
constinit Nanos last_birth = 0;
constinit Climb climb;

State state_for(std::size_t list) { return list == 0 ? State::kSampledEven : State::kSampledOdd; }

// For a block that has gone, it may be another's slot, or none.
Slot slot_of(Address block) {
  const Slot slot = heap::slot_around(block);
  return slot && slot.start() == block ? slot : Slot{};
}

bool change(Slot slot, State from, State to) {
  return slot && slot.span->change(slot.index / kWordBits, bit(slot.index), from, to) != 0;
}

void keep_if(Samples& samples, FunctionRef<bool(const Sample&)> wanted) {
  std::size_t kept = 0;
  for (const Sample& sample : samples) {
    if (wanted(sample)) {
      samples[kept++] = sample;
    } else {
      release(sample.stack);
    }
  }
  samples.truncate(kept);
}

// Leaves the latest sample of each slot that is still in `state`, in address order.
void prune(Samples& samples, State state) {
  keep_if(samples, [&](const Sample& sample) {
    const Slot slot = slot_of(sample.block());
    return slot && slot.state().get() == state;
  });
  std::sort(samples.begin(), samples.end(), [](const Sample& one, const Sample& other) {
    return one.disguised != other.disguised ? one.disguised > other.disguised
                                            : one.born > other.born;
  });
  Address previous = 0;
  keep_if(samples, [&](const Sample& sample) {
    return std::exchange(previous, sample.disguised) != sample.disguised;
  });
}

StackId intern_own_stack(const Exclusive& exclusive) {
  static constinit Range own_code;
  if (own_code.empty()) own_code = os::ElfImage::own().segment_with(PF_X);
  return intern(exclusive, walk_stack(exclusive, own_code));
}

void record(const Exclusive& exclusive, Address block, std::size_t bytes) {
  Samples& samples = lists[turn];
  if (samples.size() >= prune_at) {
    prune(samples, state_for(turn));
    prune_at = std::max(2 * samples.size(), kLeastToPrune);
  }
  last_birth = std::max(os::now(), last_birth + 1);
  climb.note_sample(last_birth, heap::usage());
  const StackId stack = intern_own_stack(exclusive);
  if (!samples.push({~block, last_birth, bytes, stack})) return release(stack);
  // A cycle may have turned the block old already. One that nobody has seen yet can as well be new
  // again, but a large one may have been resized in place, and then the sample is given up.
  const Slot slot = slot_of(block);
  if (!change(slot, State::kNew, state_for(turn)) && slot.span->size_class != heap::kLargeClass) {
    slot.state().set(state_for(turn));
  }
}

}  // namespace

std::string_view start_sampling(std::size_t mean_interval) {
  std::string_view problem = "a seccomp filter or a lack of memory forbids it";
  run_exclusively([&](const Exclusive& exclusive) {
    executable_path(exclusive);
    problem = load_unwinder(exclusive);
    if (heap::policy.chance_per_byte.get() == 0) {
      heap::policy.chance_per_byte.set(std::max<heap::Chance>(heap::kCertain / mean_interval, 1));
    }
  });
  return problem;
}

void take_sample(Address block, std::size_t bytes) {
  run_exclusively([&](const Exclusive& exclusive) { record(exclusive, block, bytes); });
}

StackId capture_stack() {
  StackId stack = StackId::kUnknown;
  run_exclusively([&](const Exclusive& exclusive) {
    load_unwinder(exclusive);
    stack = intern_own_stack(exclusive);
  });
  return stack;
}

Sealed seal_samples() {
  const std::size_t sealed = turn;
  const bool turned = run_exclusively([&](const Exclusive&) {
    turn = 1 - sealed;
    lists[turn].clear();
    prune_at = kLeastToPrune;
  });
  if (!turned) return {{}, state_for(1 - sealed)};
  prune(lists[sealed], state_for(sealed));
  return {{lists[sealed].begin(), lists[sealed].size()}, state_for(sealed)};
}

void return_sample(const Sample& sample) {
  bool kept = false;
  run_exclusively([&](const Exclusive&) {
    kept = change(slot_of(sample.block()), state_for(1 - turn), state_for(turn)) &&
           lists[turn].push(sample);
  });
  if (!kept) release(sample.stack);
}

std::size_t waiting_samples() {
  std::size_t count = 0;
  run_exclusively([&](const Exclusive&) { count = lists[turn].size(); });
  return count;
}

void read_climb(FunctionRef<void(const Climb&)> read) {
  run_exclusively([&](const Exclusive&) { read(climb); });
}

void sampler_after_fork() {
  if (release_after_fork()) {
    forget_stacks();
    forget_rules();
  }
  // The parent's samples go on holding their stacks here, which costs no more than it did there.
  for (Samples& samples : lists) samples.clear();
  forget_misuse();
  if (heap::policy.chance_per_byte.get() != 0) heap::shake_dice(os::now());
}

}  // namespace gleaner::sampling
