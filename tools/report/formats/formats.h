// The forms in which a symbolised report is written. Each returns the whole output.
#pragma once

#include <cstddef>
#include <string>

#include "tools/report/report.h"

namespace gleaner::tools::report {

// Shows the `top` entries of each section, or all of them for 0.
std::string to_text(const Report& report, std::size_t top);

// Holds every measure, and opens on this one.
std::string to_pprof(const Report& report, Measure measure);

std::string to_folded(const Report& report, Measure measure);

std::string to_json(const Report& report);

std::string to_html(const Report& report);

}  // namespace gleaner::tools::report
