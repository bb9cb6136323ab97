// Judges whether seccomp filters that we have not read will let the process make a child.
//
// Nothing that it may safely ask says so outright. But containers and service managers, whose
// filters do, leave signs. These functions make only calls that the loader has made too.
#pragma once

#include <cstdint>

namespace gleaner::scanner {

// On this thread. Before Linux 5.9, any number counts as one.
std::uint64_t count_filters();

// Before the program can overwrite its environment.
void note_launcher();

bool filters_seem_to_allow_children();

}  // namespace gleaner::scanner
