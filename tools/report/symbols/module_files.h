// Finds a module's binary and debug files, and accepts only those of the build that ran.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tools/report/report.h"

namespace gleaner::tools::report {

class ElfFile;

struct SearchPaths {
  std::string sysroot;  // The root directory as the process saw it; empty for our own.
  std::vector<std::string> debug_directories;
};

// Any may be null. The debug file is the binary itself if that was not stripped.
struct ModuleFiles {
  std::shared_ptr<ElfFile> binary;
  std::shared_ptr<ElfFile> shared_debug;
  std::shared_ptr<ElfFile> debug;
  std::string problem;  // As Module::problem.
};

ModuleFiles find_files(const Module& module, const SearchPaths& paths);

}  // namespace gleaner::tools::report
