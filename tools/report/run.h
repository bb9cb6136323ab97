// `gleaner report`, once its arguments are parsed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tools/report/report.h"
#include "tools/report/symbols/module_files.h"

namespace gleaner::tools::report {

enum class Format { kText, kHtml, kPprof, kFolded, kJson };
enum class Finding { kLost, kGrowing, kMisuse };

struct Request {
  std::vector<std::string> inputs;
  std::string output = "-";
  std::optional<Format> format;
  Measure measure = Measure::kLost;
  std::size_t top = 10;
  std::size_t depth = 0;
  SearchPaths search;
  std::vector<std::string> suppression_files;
  std::set<Finding> fail_on;
  std::uint64_t tolerated_bytes = 0;
};

// Throws Error for trouble, and after writing the output for a finding in `fail_on`.
void run(const Request& request);

}  // namespace gleaner::tools::report
