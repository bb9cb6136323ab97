// Tells the threads that have hardly run lately from those that do the program's work. Only the
// collector uses it.
#pragma once

#include <span>

namespace gleaner::world {

// Moves the quiet ones to the front, and returns how many they are. That is none if there are too
// few to matter, and never all. "Lately" is since the last call.
std::size_t put_quiet_threads_first(std::span<int> threads);

}  // namespace gleaner::world
