// Reads logs, and sorts their cycles out by process.
#pragma once

#include <string>
#include <vector>

#include "tools/trace/run.h"

namespace gleaner::tools::trace {

struct Trace {
  std::vector<Run> runs;  // Each has cycles.
  std::uint64_t starts = 0;
  Tally warnings;
};

// The files may come in any order. Throws Error if there is nothing of gleaner's in them, and
// prints a note on what had to be left out.
Trace read_trace(const std::vector<std::string>& paths, bool keeps_cycles);

}  // namespace gleaner::tools::trace
