// Prints the table of options for docs/options.md.
#include <iostream>

#include "lib/config/options.h"

int main() {
  std::cout << "| Variable | Default | Accepts | Meaning |\n|---|---|---|---|\n";
  for (const gleaner::Option& option : gleaner::options()) {
    std::cout << "| `" << gleaner::kOptionPrefix << option.name << "` | `" << option.default_value
              << "` | " << option.accepted << " | " << option.help << " |\n";
  }
}
