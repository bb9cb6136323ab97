// Finds the executable or library that holds an address, and takes none of the loader's locks.
#pragma once

#include <link.h>

#include <optional>

#include "lib/sampling/checked_memory.h"

namespace gleaner::sampling {

struct Loaded {
  Range memory;
  const link_map* record;
  Address unwind_tables;
};

std::optional<Loaded> find_loaded(Address code, CheckedMemory& memory);

}  // namespace gleaner::sampling
