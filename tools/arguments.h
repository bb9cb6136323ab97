// The arguments of every subcommand. This is the only user of CLI11, which is slow to compile.
#pragma once

#include <span>

#include "tools/common/error.h"

namespace gleaner::tools {

// Runs the subcommand that the words name. Throws Error for a mistake in them, or if it fails.
Exit parse_and_run(std::span<char* const> words);

}  // namespace gleaner::tools
