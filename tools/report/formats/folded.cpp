// A line for each stack, outermost function first, as flame graph tools read them.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "tools/report/formats/formats.h"

namespace gleaner::tools::report {

std::string to_folded(const Report& report, Measure measure) {
  std::vector<std::string> names;
  for (const Frame& frame : report.frames) {
    std::ranges::replace(names.emplace_back(label(report, frame)), ';', ':');
  }
  std::map<std::string, std::uint64_t> bytes_by_path;
  for (const Site& site : report.sites) {
    if (bytes_of(site, measure) == 0) continue;
    std::string path;
    for (auto id = site.stack.frames.rbegin(); id != site.stack.frames.rend(); ++id) {
      path.append(path.empty() ? "" : ";").append(names[*id]);
    }
    bytes_by_path[path.empty() ? "(no call stack)" : path] += bytes_of(site, measure);
  }
  std::string text;
  for (const auto& [path, bytes] : bytes_by_path) text += fmt::format("{} {}\n", path, bytes);
  return text;
}

}  // namespace gleaner::tools::report
