// `gleaner run`: becomes the program, so that its signals, terminal and exit status are its own.
#pragma once

#include <cstddef>
#include <span>

namespace gleaner::tools {

// How many of the words after `run` are gleaner's. The rest are the program and its arguments,
// which no parser of options may touch.
std::size_t count_run_options(std::span<char* const> words);

// `command` is followed by a null pointer. With `strict`, an obstacle to preloading is an error.
[[noreturn]] void run_program(std::span<char* const> command, bool strict);

}  // namespace gleaner::tools
