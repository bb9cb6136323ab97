// Stops every thread of the program inside a signal handler. Only the collector uses it.
//
// Where many threads are quiet, those are gathered first and let go last, so that the busy ones do
// not wait for them. A stop's time is that of the busy ones.
//
// Invariant [no-locks-in-pause]: a stopped thread may hold any of the heap's locks, so the
// collector takes none while a StoppedWorld exists.
#pragma once

#include <atomic>
#include <span>
#include <string_view>

#include "lib/base/function_ref.h"
#include "lib/base/units.h"
#include "lib/os/cpu.h"

namespace gleaner::world {

struct StoppedThread {
  std::atomic<std::uint64_t> ticket;  // The stop's number, and how far the answer has got.
  int id;
  bool is_quiet;
  void* frame;  // Null for a thread that has exited, or that runs only in the kernel.
  Address thread_pointer;
};

class [[nodiscard]] StoppedWorld {
 public:
  // Each thread runs this in its handler. If one returns false, the stop fails.
  using Errand = bool (*)(cpu::Context);

  // `meanwhile` runs if quiet threads are gathered, before the others are stopped. It keeps
  // [no-locks-in-pause] too.
  explicit StoppedWorld(
      Errand errand = nullptr, FunctionRef<void()> meanwhile = [] {});
  StoppedWorld(const StoppedWorld&) = delete;
  ~StoppedWorld();

  // Empty if every thread has stopped.
  [[nodiscard]] std::string_view failure() const { return failure_; }
  [[nodiscard]] Nanos began() const { return began_; }
  [[nodiscard]] std::span<const StoppedThread> threads() const;

 private:
  bool ask_new_threads(FunctionRef<void()> meanwhile);
  bool ask_all(std::span<const int> ids, bool are_quiet);
  bool await_answers();
  bool fail(std::string_view why);

  std::string_view failure_;
  Nanos began_ = 0;
  std::size_t asked_ = 0;
};

struct StopTimes {
  std::uint64_t count = 0;
  Nanos total = 0;
  Nanos longest = 0;
};

// The stops since the last call.
StopTimes take_stop_times();

// For a new collector.
void forget_stops();

}  // namespace gleaner::world
