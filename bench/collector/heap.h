// The heap under the collector workloads: Boehm's, or whichever malloc is preloaded.
#pragma once

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>

#ifdef BENCH_BOEHM
#define GC_THREADS  // Also makes pthread_create register the thread.
#include <gc.h>
#else
#include <dlfcn.h>

#include "gleaner.h"
#endif

namespace bench {

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

namespace heap {

struct Totals {
  std::uint64_t cycles;
  double longest_stop;  // Seconds.
};

#ifdef BENCH_BOEHM

inline double stopped_at = 0;
inline double longest_stop = 0;

inline void start() {
  GC_INIT();
  GC_start_mark_threads();  // Or a program with one thread would get no parallel marking.
  GC_set_on_collection_event([](GC_EventType event) {
    if (event == GC_EVENT_PRE_STOP_WORLD) stopped_at = seconds_now();
    if (event == GC_EVENT_POST_START_WORLD) {
      longest_stop = std::max(longest_stop, seconds_now() - stopped_at);
    }
  });
}

inline void* allocate(std::size_t bytes) { return GC_MALLOC(bytes); }
inline void release(void*) {}
inline void collect() { GC_gcollect(); }
inline Totals totals() { return {GC_get_gc_no(), longest_stop}; }

#else

inline decltype(&gleaner_collect) collect_now = nullptr;
inline decltype(&gleaner_read_stats) read_stats = nullptr;

inline void start() {
  collect_now = reinterpret_cast<decltype(collect_now)>(dlsym(RTLD_DEFAULT, "gleaner_collect"));
  read_stats = reinterpret_cast<decltype(read_stats)>(dlsym(RTLD_DEFAULT, "gleaner_read_stats"));
}

inline void* allocate(std::size_t bytes) { return std::malloc(bytes); }
inline void release(void* block) { std::free(block); }

inline void collect() {
  if (collect_now != nullptr) collect_now();
}

inline Totals totals() {
  gleaner_stats stats{};
  if (read_stats != nullptr) read_stats(&stats, sizeof stats);
  return {stats.cycles, static_cast<double>(stats.longest_stop_ns) / 1e9};
}

#endif

}  // namespace heap
}  // namespace bench
