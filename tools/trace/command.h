// `gleaner trace`.
#pragma once

#include <string>
#include <vector>

namespace gleaner::tools::trace {

struct Request {
  std::vector<std::string> inputs;
  bool as_json = false;
  std::size_t top = 10;  // 0 for all.
  std::string perfetto;  // A file to write as well, or `-` to write instead.
};

void show_trace(const Request& request);

}  // namespace gleaner::tools::trace
