// Where the live frames of each thread's stack end. Dead frames are no roots, since old pointers in
// them would keep leaks alive. Only the collector uses it, but for the notes.
#pragma once

#include <optional>

#include "scanner/roots/memory_map.h"
#include "scanner/world/stopped_world.h"

namespace gleaner::roots {

// Beside the program. A wrong guess is harmless, since the pause scans from the true floor.
void guess_stack_floors();
void find_stack_floors(const world::StoppedWorld& stopped);

// By the last of those two. Nothing if `mapping` is not known to be one thread's own stack.
std::optional<Address> floor_of(const MemoryMap& map, const Mapping& mapping);

// The program will run code on `stack`. If that lies inside a thread's own stack or among data,
// what is below a stack pointer there is not dead.
void note_custom_stack(Range stack);

// The calling thread has left the program's frames for good. glibc may keep its stack for reuse.
void note_thread_end();

}  // namespace gleaner::roots
