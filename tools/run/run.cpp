#include "tools/run/run.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "tools/common/error.h"
#include "tools/common/format.h"
#include "tools/run/environment.h"
#include "tools/run/program.h"

namespace gleaner::tools {
namespace {

// A switch may stand alone, as in `--trace nginx`.
bool takes_next_word(std::span<char* const> words) {
  const auto option = std::ranges::find(options(), std::string_view(words[0]), flag_of);
  if (option == options().end() || words.size() < 2) return false;
  const std::string_view next = words[1];
  if (next == "--") return false;
  return !is_switch(*option) || accepts(*option, next) ||
         (words.size() > 2 && std::string_view(words[2]) == "--");
}

Error failure_to_execute(const std::string& name, const std::optional<std::string>& path,
                         int error) {
  const Exit status = error == ENOENT ? Exit::kNoSuchProgram : Exit::kCannotExecute;
  const std::optional<std::string> lacking = path ? missing_interpreter(*path) : std::nullopt;
  if (error != ENOENT || !lacking) return system_error("cannot run " + name, error, status);
  if (lacking->ends_with('\r')) {
    return Error(fmt::format("cannot run {}: it has Windows line ends", name), status);
  }
  return Error(fmt::format("cannot run {}: its interpreter {} is missing", name, *lacking), status);
}

}  // namespace

std::size_t count_run_options(std::span<char* const> words) {
  std::size_t count = 0;
  while (count < words.size() && words[count][0] == '-') {
    if (std::string_view(words[count]) == "--") return count + 1;
    count += takes_next_word(words.subspan(count)) ? 2 : 1;
  }
  return count;
}

void run_program(std::span<char* const> command, bool strict) {
  if (command.empty()) throw Error("name a program: gleaner run [options] -- program [arguments]");
  const std::optional<std::string> path = find_program(command[0]);
  const std::optional<Obstacle> obstacle = path ? find_obstacle(*path) : std::nullopt;
  if (obstacle && strict) throw Error(obstacle->explanation);
  const bool harms = obstacle && obstacle->preloading_harms;
  if (obstacle) print_note(obstacle->explanation + (harms ? "; running it without gleaner" : ""));
  if (!harms) preload_library();
  execvp(command[0], command.data());
  const int error = errno;
  throw failure_to_execute(command[0], path, error);
}

}  // namespace gleaner::tools
