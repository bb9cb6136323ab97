// Who may use the live channel: root, and the user that the process runs as.
#pragma once

#include "lib/os/file.h"

namespace gleaner::live {

// For the collector, before the server starts.
void learn_user_namespace();

// Judges by what the kernel recorded when the client connected.
bool may_be_served(os::File connection);

}  // namespace gleaner::live
