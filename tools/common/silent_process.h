// What can be told, from outside, of a process that has nobody to answer.
#pragma once

#include "tools/common/live.h"

namespace gleaner::tools {

// Throws Error if the process is not on gleaner, or this user may not know.
LiveState examine_silent_process(const Process& process);

// Whether it has a collector, whose server may be about to start.
bool has_collector(const Process& process);

}  // namespace gleaner::tools
