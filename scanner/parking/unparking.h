// Turns pages that are mapped from a spill file into ordinary memory again. Only the collector uses
// it, between cycles.
//
// A file's mapping refuses MADV_FREE and MADV_WIPEONFORK, and PROT_EXEC too if its disk is mounted
// noexec. And only replacing it makes it read as zeros, which erases the program's settings. So it
// is replaced before the program makes any.
#pragma once

#include "lib/base/address.h"

namespace gleaner::parking {

// Keeps their contents. Pages that might be written to during a stop stay as they are.
void unpark(Range memory);

}  // namespace gleaner::parking
