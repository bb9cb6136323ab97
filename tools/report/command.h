// The arguments of `gleaner report`.
#pragma once

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace gleaner::tools {

void add_report_command(CLI::App& app);

}  // namespace gleaner::tools
