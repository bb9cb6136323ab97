// Looks at a program before it is run, for what would keep gleaner out of it.
#pragma once

#include <optional>
#include <string>

namespace gleaner::tools {

struct Obstacle {
  std::string explanation;
  // Otherwise the loader passes over it in silence, and the programs that this one starts get it.
  bool preloading_harms = false;
};

// Searches PATH as execvp does.
std::optional<std::string> find_program(const std::string& name);

// By its contents, since some file systems call every file executable.
bool is_program(const std::string& path);

// Follows `#!` lines. A file that cannot be read shows none.
std::optional<Obstacle> find_obstacle(const std::string& path);

// The script's or the program's, if that is why an existing file is "not found".
std::optional<std::string> missing_interpreter(const std::string& path);

}  // namespace gleaner::tools
