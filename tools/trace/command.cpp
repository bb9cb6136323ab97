#include "tools/trace/command.h"

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <memory>

#include "tools/common/error.h"
#include "tools/trace/output.h"

namespace gleaner::tools::trace {
namespace {

// `--perfetto *.log` would otherwise destroy the first log.
void refuse_to_replace_other_file(const std::string& path) {
  std::error_code missing;
  if (!std::filesystem::is_regular_file(path, missing)) return;
  std::string start;
  if (std::getline(std::ifstream(path), start) && start != kPerfettoStart) {
    throw Error(path + " exists and is no earlier export; give --perfetto another name");
  }
}

void export_to_file(const std::string& path, const Trace& trace) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "we"),
                                                             std::fclose);
  if (file) write_perfetto(file.get(), trace);
  if (file && std::fflush(file.get()) == 0) return;
  const int error = errno;
  throw system_error("cannot write " + path, error);
}

}  // namespace

void show_trace(const Request& request) {
  const bool exports = !request.perfetto.empty();
  if (exports) refuse_to_replace_other_file(request.perfetto);
  const Trace trace = read_trace(request.inputs, exports);
  if (request.perfetto == "-") return write_perfetto(stdout, trace);
  if (exports) export_to_file(request.perfetto, trace);
  if (request.as_json) return write_json(stdout, trace);
  write_text(stdout, trace, request.top == 0 ? SIZE_MAX : request.top);
}

}  // namespace gleaner::tools::trace
