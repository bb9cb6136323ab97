// The `gleaner` command: its arguments, and what becomes of an error.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cerrno>
#include <cstdio>

#include "lib/report/version.h"
#include "tools/common/error.h"
#include "tools/common/format.h"

namespace gleaner::tools {
namespace {

// Each subcommand does its work in its callback, and fails by throwing Error.
Exit parse_and_run(int count, char** arguments) {
  CLI::App app("Runs programs on gleaner, and tells what they leak.", "gleaner");
  app.set_version_flag("--version", "gleaner " + std::string(kVersion));
  app.require_subcommand(0, 1);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::kSuccess : Exit::kTrouble;
  }
  if (!app.get_subcommands().empty()) return Exit::kSuccess;
  std::fputs(app.help().c_str(), stderr);
  return Exit::kTrouble;
}

}  // namespace
}  // namespace gleaner::tools

int main(int count, char** arguments) {
  using namespace gleaner::tools;
  try {
    const Exit status = parse_and_run(count, arguments);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      const int error = errno;
      throw system_error("cannot write the output", error);
    }
    return static_cast<int>(status);
  } catch (const Error& error) {
    if (*error.what() != '\0') print_note(error.what());
    return static_cast<int>(error.status());
  } catch (const std::exception& error) {
    print_note(error.what());
    return static_cast<int>(Exit::kTrouble);
  }
}
