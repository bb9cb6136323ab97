// A trial is this command run again, on the library, as a small program that leaks. So what it
// finds out comes from the very code that would serve a real program.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "lib/report/cycle_record.h"

namespace gleaner::tools {

inline constexpr const char* kTrialCommand = "doctor-trial";

struct Trial {
  std::string failure;  // Why no cycle ran to its end.
  std::string barrier;
  CycleRecord last;  // Without its texts.
  std::uint64_t leaked = 0;
  std::uint64_t parked = 0;
  std::vector<std::string> warnings;
  std::string live_failure;  // Why its report could not be fetched.

  // The first warning that holds `words`, or nothing.
  [[nodiscard]] std::string warning_about(std::string_view words) const;
};

// Each setting is a name and a value, on top of the environment.
using Settings = std::initializer_list<std::pair<const char*, const char*>>;
Trial run_trial(Settings settings);

// What the trial does.
void be_trial();

}  // namespace gleaner::tools
