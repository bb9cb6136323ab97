// The `gleaner` command: what becomes of an error. arguments.cpp leads to each subcommand.
#include <cerrno>
#include <cstdio>

#include "tools/arguments.h"
#include "tools/common/format.h"

int main(int count, char** arguments) {
  using namespace gleaner::tools;
  try {
    const Exit status = parse_and_run({arguments, arguments + count});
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
