// How much of the process is in memory.
#pragma once

#include "lib/base/units.h"
#include "lib/os/file.h"

namespace gleaner::os {

// `proc` is the folder /proc. Zero if it cannot be read.
inline std::uint64_t resident_bytes(File proc) {
  return OpenFile(File::open_own("status", proc)).number_after("VmRSS:").value_or(0) * kKiB;
}

}  // namespace gleaner::os
