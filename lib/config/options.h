// The option table. Defaults, environment parsing, complaints and docs/options.md all follow it.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "lib/config/config.h"

namespace gleaner {

inline constexpr std::string_view kOptionPrefix = "GLEANER_";

// Leaves room in a Text for the process id that replaces `%p`, and for a file's name.
inline constexpr std::size_t kLongestPath = 900;

struct Option {
  std::string_view name;           // Without the prefix.
  std::string_view default_value;  // As a user would type it.
  // Stores the value in its field, or returns false and changes nothing.
  bool (*store)(Config& config, std::string_view value);
  std::string_view accepted;  // Completes "it takes ...".
  std::string_view help;
};

std::span<const Option> options();

}  // namespace gleaner
