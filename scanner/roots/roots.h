// The roots: all memory that can hold a pointer and is not gleaner's, and every register.
#pragma once

#include "scanner/roots/careful_reader.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::roots {

struct RootScan {
  bool listed = false;  // The mappings could be listed.
  bool whole = false;   // All of them could be read.
  std::size_t stack_bytes = 0;
  std::size_t other_bytes = 0;
};

// A cycle begins with this, before any barrier has changed the heap's mappings.
bool list_mappings();

// Beside the running program, so it may miss pointers that are on the move. It goes by the last
// listing, and so do the others in what they take to be unchanged.
RootScan survey_roots(Scan scan);

// Misses nothing that survey_roots() has not already seen.
RootScan rescan_roots(const world::StoppedWorld& stopped, Scan scan);

// For the verifier. Misses nothing that stands still in a stop.
RootScan scan_all_roots(const world::StoppedWorld& stopped, Scan scan);

// For any thread: the program is about to change the protection of `memory`.
void note_protection_change(Range memory);

}  // namespace gleaner::roots
