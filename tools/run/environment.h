// Sets this process's environment up, so that a program that it starts runs on gleaner.
#pragma once

#include <string>
#include <string_view>

#include "lib/config/options.h"

namespace gleaner::tools {

// `--min-growth` for MIN_GROWTH.
std::string flag_of(const Option& option);

// Whether its flag alone means "on".
inline bool is_switch(const Option& option) {
  return option.default_value == "0" || option.default_value == "1";
}

bool accepts(const Option& option, std::string_view value);

// Throws Error if the library would refuse the value, or would write over a program.
void set_option(const Option& option, const std::string& value);

// The library that came with this command. Throws Error if it is missing.
std::string find_library();

// Puts the library first in LD_PRELOAD, and keeps any others.
void preload_library();

}  // namespace gleaner::tools
