// What the micro-benchmarks share. Each runs a fixed number of operations, so that every allocator
// does the same work and their peak RSS can be compared.
#pragma once

#include <benchmark/benchmark.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>

#include "bench/random.h"
#include "lib/base/units.h"

namespace bench {

using benchmark::State;
using gleaner::kGiB;
using gleaner::kKiB;
using gleaner::kMiB;

inline constexpr std::size_t kPage = 4096;

struct Workload {
  const char* name;
  void (*run)(State&);
  std::size_t operations;  // A few tenths of a second's worth. 0 is once at any scale.
};

// Returns true, so that a file can register its table by initialising a constant.
bool add_workloads(std::initializer_list<Workload> workloads);

std::size_t scaled(std::size_t count);    // Times $BENCH_SCALE, and at least 1.
Random seeded(std::uint64_t stream = 0);  // From $BENCH_SEED.

// Makes the compiler produce the block, and the allocator pay for the cache line it chose.
inline void* touch(void* block, std::size_t offset = 0) {
  static_cast<volatile char*>(block)[offset] = 1;
  return block;
}

inline void* touch_pages(void* block, std::size_t bytes) {
  for (std::size_t offset = 0; offset < bytes; offset += kPage) touch(block, offset);
  return block;
}

// Times `operation`, once for each of the workload's operations.
template <typename Operation>
void repeat(State& state, Operation operation) {
  for ([[maybe_unused]] auto step : state) operation();
}

// Times one call of `work(operations)`.
template <typename Work>
void all_at_once(State& state, Work work) {
  while (state.KeepRunningBatch(state.max_iterations)) {
    work(static_cast<std::size_t>(state.max_iterations));
  }
}

}  // namespace bench
