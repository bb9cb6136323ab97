// Leaves out the leaks that the user knows of, named in LeakSanitizer's format.
#pragma once

#include <string>
#include <vector>

#include "tools/report/report.h"

namespace gleaner::tools::report {

// Throws Error at a line that is not `leak:PATTERN`, a comment or blank.
std::vector<Suppression> read_suppressions(const std::vector<std::string>& paths);

// Removes each site that has a matching function, source file or module anywhere in its stack, and
// counts it for the first suppression that matches.
void suppress(Report& report);

}  // namespace gleaner::tools::report
