#include "tools/report/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <optional>

#include "tools/common/error.h"
#include "tools/common/input.h"
#include "tools/report/read.h"

namespace gleaner::tools::report {
namespace {

using FileIdentity = std::pair<dev_t, ino_t>;

// Nothing unless it is a regular file. `descriptor` is what `-` stands for.
std::optional<FileIdentity> identify(const std::string& path, int descriptor) {
  struct stat status {};
  const int failed = path == "-" ? ::fstat(descriptor, &status) : ::stat(path.c_str(), &status);
  if (failed != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{status.st_dev, status.st_ino};
}

bool holds_report(const std::string& path) {
  std::string start(64, '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start.find(kReportMarker) != std::string::npos;
}

}  // namespace

void check_output(const std::string& path, const std::vector<std::string>& inputs) {
  const std::optional<FileIdentity> output = identify(path, STDOUT_FILENO);
  if (!output) return;
  for (const std::string& input : inputs) {
    if (identify(input, STDIN_FILENO) == output) {
      throw Error("the output would overwrite the input, " + input_name(input));
    }
  }
  // As after `-o *.json`, with the output's name forgotten.
  if (path != "-" && holds_report(path)) {
    throw Error("the output would overwrite " + path + ", which is a report");
  }
}

void write_output(const std::string& path, std::string_view bytes) {
  std::signal(SIGXFSZ, SIG_IGN);  // An error with a message, not a core dump.
  const bool is_file = path != "-";
  const std::string failure = "cannot write " + (is_file ? path : "the output");
  std::FILE* file = is_file ? std::fopen(path.c_str(), "w") : stdout;
  if (file == nullptr) throw system_error(failure, errno);
  int error = std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() ? 0 : errno;
  if ((is_file ? std::fclose(file) : std::fflush(file)) != 0) error = errno;
  if (error != 0) throw system_error(failure, error);
}

}  // namespace gleaner::tools::report
