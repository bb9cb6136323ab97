// Finds where JSON ends amid other text, which a parser would refuse.
#pragma once

#include <optional>
#include <string_view>

namespace gleaner::tools {

// The object that `text` opens with, or nothing if it does not close.
inline std::optional<std::string_view> leading_object(std::string_view text) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') quoted = !quoted;
    if (quoted) {
      if (text[at] == '\\') ++at;
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return text.substr(0, at + 1);
    }
  }
  return std::nullopt;
}

}  // namespace gleaner::tools
