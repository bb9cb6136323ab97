// Reads the JSON that the library writes, as docs/report-format.md defines it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/report/report.h"

namespace gleaner::tools::report {

inline constexpr std::string_view kReportMarker = "\"gleaner-report\"";

// One Report for each in the text, which may have other lines around them. Throws Error, with the
// cause and the text's `name`, unless there is at least one and all are whole.
std::vector<Report> parse_reports(const std::string& text, const std::string& name);

// The same for a file, or standard input for `-`.
std::vector<Report> read_reports(const std::string& path);

}  // namespace gleaner::tools::report
