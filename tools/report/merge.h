// Makes one report of several, and one site of those that a reader could not tell apart.
#pragma once

#include <cstddef>
#include <vector>

#include "tools/report/report.h"

namespace gleaner::tools::report {

// Of several reports of one process only the latest counts, since it includes the others.
Report join(std::vector<Report> reports);

// Cuts the symbolised stacks to `depth` frames unless that is 0, adds up those that name the same
// lines, and puts the largest first.
void combine_stacks(Report& report, std::size_t depth);

}  // namespace gleaner::tools::report
