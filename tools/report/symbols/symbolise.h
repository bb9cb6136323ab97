// Gives every stack its frames, and every module that falls short its problem.
#pragma once

#include "tools/report/report.h"
#include "tools/report/symbols/module_files.h"

namespace gleaner::tools::report {

void symbolise(Report& report, const SearchPaths& paths);

}  // namespace gleaner::tools::report
