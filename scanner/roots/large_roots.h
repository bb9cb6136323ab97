// Keeps an interpreter's arenas and other large anonymous mappings out of the pause, by having the
// `uffd` barrier watch them as it does the heap. Only the collector calls these.
#pragma once

#include "scanner/roots/careful_reader.h"
#include "scanner/roots/memory_map.h"

namespace gleaner::roots {

// For the survey, which finds them.
void forget_large_roots();
void consider_as_large_root(const Mapping& mapping, std::size_t used_bytes);

// Protects them, and notes the pages that were written. `watch` registers a range with the barrier,
// and is null if the barrier cannot watch roots.
void clean_large_roots(bool (*watch)(Range));
// Scans those pages, and returns how many they were.
std::size_t scan_cleaned_roots(Scan scan);

// For the pause. Reads only the pages written since they were cleaned, if `mapping` is watched.
bool read_if_watched(const Mapping& mapping, CarefulReader& reader);

void stop_watching_large_roots();

// For any thread: the program has a userfaultfd of its own, and a mapping can belong to only one.
void leave_roots_unwatched();

}  // namespace gleaner::roots
