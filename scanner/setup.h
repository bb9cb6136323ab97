// Start-up: turns the options into the settings of the heap, the marker and the collector.
#pragma once

#include "lib/config/config.h"

namespace gleaner::scanner {

// Once, before the first allocation. `config` must last.
void configure(const Config& config);

// Once it is known that the program's malloc is ours.
void announce_start(const Config& config);

}  // namespace gleaner::scanner
