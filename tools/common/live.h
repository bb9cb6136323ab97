// Asks a running process about itself. Each function throws Error, with the cause, if the process
// is gone, is not on gleaner, belongs to another user or does not answer.
#pragma once

#include <optional>
#include <string>

#include "include/gleaner.h"
#include "lib/config/config.h"
#include "tools/common/process.h"

namespace gleaner::tools {

struct LiveState {
  using Field = std::uint64_t gleaner_stats::*;

  void learn(Field field, std::uint64_t value) {
    stats.*field = value;
    known.*field = 1;
  }
  [[nodiscard]] bool knows(Field field) const { return known.*field != 0; }

  bool answered = false;  // If not, the figures are the few that can be read from outside.
  bool in_cycle = false;
  std::optional<Mode> mode;
  std::string remark;  // Why it did not answer, or that its last cycle was cancelled.
  gleaner_stats stats{};
  gleaner_stats known{};
};

LiveState read_live_state(const Process& process);

// Has the process run a whole cycle, and returns its state afterwards.
LiveState collect_now(const Process& process);

// The leak report, as GLEANER_REPORT would hold it. It has a cycle run first, and makes the
// process start sampling if it has not.
std::string fetch_live_report(int process_id);

}  // namespace gleaner::tools
