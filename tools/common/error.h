// How a command fails. main prints the message after "gleaner: " and exits with the status.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>

namespace gleaner::tools {

enum class Exit : int {
  kSuccess = 0,
  kFinding = 1,  // The command worked, and found what it was asked to fail on.
  kTrouble = 2,  // Bad arguments, bad input, or a process that cannot be reached.
  // `gleaner run` leaves the low numbers to the program, as env(1) does.
  kRunFailed = 125,
  kCannotExecute = 126,
  kNoSuchProgram = 127,
};

// The message names the cause and, if there is one, the remedy. It may hold text from outside.
// An empty one prints nothing.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, Exit status = Exit::kTrouble)
      : std::runtime_error(message), status_(status) {}

  [[nodiscard]] Exit status() const { return status_; }

 private:
  Exit status_;
};

// "cannot open x: No such file or directory".
inline Error system_error(const std::string& what, int number, Exit status = Exit::kTrouble) {
  return Error(what + ": " + std::strerror(number), status);
}

}  // namespace gleaner::tools
