// Where the result goes: a file, or standard output for `-`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gleaner::tools::report {

// Throws Error if writing there would destroy one of the inputs, or any other report.
void check_output(const std::string& path, const std::vector<std::string>& inputs);

// Throws Error unless every byte was written.
void write_output(const std::string& path, std::string_view bytes);

}  // namespace gleaner::tools::report
