#include "tools/report/suppress.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "lib/config/parse.h"
#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/common/input.h"

namespace gleaner::tools::report {
namespace {

// A pattern matches any part of the text, unless `^` or `$` ties it to an end. `*` is any run.
bool matches(std::string_view pattern, std::string_view text) {
  if (text.empty()) return false;
  bool at_start = pattern.starts_with('^');
  if (at_start) pattern.remove_prefix(1);
  const bool at_end = pattern.ends_with('$');
  if (at_end) pattern.remove_suffix(1);
  for (;; at_start = false) {
    const std::string_view part = pattern.substr(0, pattern.find('*'));
    const bool is_last = part.size() == pattern.size();
    if (is_last && at_end) return at_start ? text == part : text.ends_with(part);
    const std::size_t found = text.find(part);
    if (found == text.npos || (at_start && found != 0)) return false;
    if (is_last) return true;
    text.remove_prefix(found + part.size());
    pattern.remove_prefix(part.size() + 1);
  }
}

// The number of suppressions if there is none.
std::size_t first_match(const Report& report, const Frame& frame) {
  const std::int32_t module = frame.address.module;
  const auto found = std::ranges::find_if(report.suppressions, [&](const Suppression& rule) {
    return matches(rule.pattern, frame.function) || matches(rule.pattern, frame.file) ||
           (module != kNoModule && matches(rule.pattern, report.modules[module].path));
  });
  return found - report.suppressions.begin();
}

}  // namespace

std::vector<Suppression> read_suppressions(const std::vector<std::string>& paths) {
  constexpr std::string_view kKind = "leak:";
  std::vector<Suppression> suppressions;
  for (const std::string& path : paths) {
    Input input(path);
    while (const std::optional<LogLine> line = input.next_line()) {
      const std::string_view text = unwrap(line->text);
      if (text.empty() || text.starts_with('#')) continue;
      const auto pattern = text.starts_with(kKind) ? unwrap(text.substr(kKind.size())) : "";
      if (pattern.empty()) {
        throw Error(fmt::format("{}:{}: \"{}\" is not a suppression: write leak:PATTERN",
                                input.name(), input.line_number(), text.substr(0, 80)));
      }
      suppressions.push_back({.pattern = terminal_safe(pattern)});
    }
  }
  return suppressions;
}

void suppress(Report& report) {
  std::vector<std::size_t> match_of_frame;
  match_of_frame.reserve(report.frames.size());
  for (const Frame& frame : report.frames) match_of_frame.push_back(first_match(report, frame));

  std::erase_if(report.sites, [&](const Site& site) {
    std::size_t match = report.suppressions.size();
    for (const FrameId id : site.stack.frames) match = std::min(match, match_of_frame[id]);
    if (match == report.suppressions.size()) return false;
    report.suppressions[match].lost_bytes += site.lost.bytes;
    report.suppressions[match].grown_bytes += site.reachable.grown_bytes;
    return true;
  });
}

}  // namespace gleaner::tools::report
