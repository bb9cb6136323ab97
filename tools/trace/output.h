// A trace, as each format shows it.
#pragma once

#include <cstdio>

#include "tools/trace/read.h"

namespace gleaner::tools::trace {

// Only the `most_runs` that leak most.
void write_text(std::FILE* out, const Trace& trace, std::size_t most_runs);

void write_json(std::FILE* out, const Trace& trace);

// Chrome's trace events, which Perfetto opens. The runs must have kept their cycles.
void write_perfetto(std::FILE* out, const Trace& trace);
inline constexpr std::string_view kPerfettoStart = R"({"traceEvents":[)";

}  // namespace gleaner::tools::trace
