// Gives free memory back to the system, down to single pages inside spans.
#pragma once

#include <cstddef>

namespace gleaner::heap {

// For the collector, about once a second: releases what has lain idle since the last call.
void scavenge();

// For any thread: releases all that it can, but for `kept_bytes`. False if there was nothing.
bool trim(std::size_t kept_bytes);

}  // namespace gleaner::heap
