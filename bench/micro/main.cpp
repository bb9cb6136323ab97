// Registration, and the settings that scripts/bench passes in the environment.
#include <algorithm>

#include "bench/micro/micro.h"

namespace bench {
namespace {

double setting(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? 1 : std::atof(text);
}

}  // namespace

std::size_t scaled(std::size_t count) {
  return static_cast<std::size_t>(
      std::max(1.0, static_cast<double>(count) * setting("BENCH_SCALE")));
}

Random seeded(std::uint64_t stream) {
  static const auto kSeed = static_cast<std::uint64_t>(setting("BENCH_SEED"));
  return Random(kSeed + (stream << 32));
}

bool add_workloads(std::initializer_list<Workload> workloads) {
  for (const Workload& workload : workloads) {
    benchmark::RegisterBenchmark(workload.name, workload.run)
        ->Iterations(static_cast<benchmark::IterationCount>(scaled(workload.operations)))
        ->UseRealTime();
  }
  return true;
}

}  // namespace bench

BENCHMARK_MAIN();
