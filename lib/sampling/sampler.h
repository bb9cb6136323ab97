// Takes the call stacks of the blocks that chance picks. Start reading here.
//
// Invariant [sample-is-block]: a sample stands for its slot's present block exactly while the slot
// keeps the sampled state that it was given. `free` overwrites that state, and so pays nothing. The
// collector ages the two sampled states in turn, so it never ages one that it has not heard of.
#pragma once

#include <span>
#include <string_view>

#include "lib/heap/span.h"
#include "lib/sampling/climb.h"
#include "lib/sampling/stack_table.h"

namespace gleaner::sampling {

struct Sample {
  // Inverted. The program's threads copy samples through vector registers, where a plain address
  // would stay and keep its block alive.
  Address disguised;
  Nanos born;         // No two are equal.
  std::size_t bytes;  // As the program asked.
  StackId stack;      // Held.

  [[nodiscard]] Address block() const { return ~disguised; }
};

// Any thread may call it; only the first call counts. Returns why stacks will have one frame at
// most, or nothing if they will be whole.
std::string_view start_sampling(std::size_t mean_interval);

// For the heap's hook.
void take_sample(Address block, std::size_t bytes);

// The calling thread's stack, without gleaner's frames, for the caller to hold. It works whether
// sampling has started or not; if not, the first call opens a file for a moment.
StackId capture_stack();

// For the collector, before it turns blocks old: the samples taken since the last call, in address
// order, and the state that their slots were given. It now holds their stacks.
struct Sealed {
  std::span<const Sample> samples;
  heap::State state;
};
Sealed seal_samples();

// For a sample of the last sealing, whose block was not turned old after all.
void return_sample(const Sample& sample);

// Samples that wait to be sealed, some of them of blocks that have gone.
std::size_t waiting_samples();

void read_climb(FunctionRef<void(const Climb&)> read);

// A child answers only for what it allocates itself.
void sampler_after_fork();

}  // namespace gleaner::sampling
