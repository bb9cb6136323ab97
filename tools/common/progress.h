// A progress bar on standard error. It appears only on a terminal, and only once the work has
// taken a while; it leaves nothing behind.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace gleaner::tools {

class Progress {
 public:
  // With a total of 0 there is no bar, only the label and the time taken.
  Progress(std::string label, std::uint64_t total);
  Progress(const Progress&) = delete;
  ~Progress() { clear(); }

  // Costs a look at the clock.
  void update(std::uint64_t done);

  // Before printing anything else.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::uint64_t total_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_drawing_ = start_ + std::chrono::milliseconds(700);
};

}  // namespace gleaner::tools
