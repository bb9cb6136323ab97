// Finds a process's socket, from inside or outside its namespaces, and makes sure that it is its.
#pragma once

#include "tools/common/process.h"

namespace gleaner::tools {

// `server` is the thread that listens. The result does not block, and is closed if the thread is
// not taking connections just now. Throws Error if this user cannot get there.
Descriptor connect_to(const Process& process, const Task& server);

}  // namespace gleaner::tools
