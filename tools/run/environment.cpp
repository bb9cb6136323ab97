#include "tools/run/environment.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "lib/config/parse.h"
#include "tools/common/error.h"
#include "tools/install_paths.h"
#include "tools/run/program.h"

namespace gleaner::tools {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLibraryName = "libgleaner.so";
// The loader splits LD_PRELOAD at these, and has no way to escape them.
constexpr const char* kSeparators = " :";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// It also expands $LIB and the like.
bool suits_loader(const std::string& path) {
  return path.find_first_of(kSeparators) == std::string::npos &&
         path.find('$') == std::string::npos;
}

bool is_ours_alone(const fs::path& directory) {
  struct stat status {};
  return lstat(directory.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

// Never in /tmp, where another user could put a library in its place once it had been cleaned away.
std::string link_for_loader(const std::string& library) {
  const std::string chosen_cache = variable("XDG_CACHE_HOME");
  const fs::path cache = chosen_cache.empty() ? variable("HOME") + "/.cache" : chosen_cache;
  const fs::path folder = cache / fmt::format("gleaner-{:x}", std::hash<std::string>{}(library));
  const fs::path link = folder / kLibraryName;
  std::error_code ignored;  // Only the outcome counts: another run may be making the same link.
  if (suits_loader(link) && link.is_absolute()) {
    mkdir(cache.c_str(), 0755);
    if (is_ours_alone(fs::canonical(cache, ignored))) mkdir(folder.c_str(), 0755);
    if (is_ours_alone(folder)) {
      fs::create_symlink(library, link, ignored);
      if (fs::read_symlink(link, ignored) == library) return link;
    }
  }
  throw Error(
      fmt::format("LD_PRELOAD cannot hold the space, colon or $ in {}, and no link to it can "
                  "be made in {}; move gleaner, or point XDG_CACHE_HOME at a directory that "
                  "only you can write to",
                  library, cache.string()));
}

}  // namespace

std::string flag_of(const Option& option) {
  std::string flag = "--";
  for (const char letter : option.name) flag += letter == '_' ? '-' : std::tolower(letter);
  return flag;
}

bool accepts(const Option& option, std::string_view value) {
  Config trial;
  return !unwrap(value).empty() && option.store(trial, unwrap(value));
}

void set_option(const Option& option, const std::string& value) {
  if (!accepts(option, value)) {
    throw Error(fmt::format("{} takes {}, not \"{}\"", flag_of(option), option.accepted, value));
  }
  // As in `--report ./wrapper server`, which takes the flag for a switch like `--trace`.
  if ((option.name == "REPORT" || option.name == "LOG") && is_program(value)) {
    throw Error(
        fmt::format("{} takes a file to write, and {} is a program", flag_of(option), value));
  }
  setenv(fmt::format("{}{}", kOptionPrefix, option.name).c_str(), value.c_str(), 1);
}

std::string find_library() {
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed =
      (here / fs::path(GLEANER_LIBDIR).lexically_relative(GLEANER_BINDIR)).lexically_normal();
  for (const fs::path& folder : {here, installed}) {
    if (access((folder / kLibraryName).c_str(), R_OK) == 0) return folder / kLibraryName;
  }
  throw Error(
      fmt::format("cannot find {} in {} or {}", kLibraryName, here.string(), installed.string()));
}

void preload_library() {
  std::string list = find_library();
  if (!suits_loader(list)) list = link_for_loader(list);
  const std::string before = variable("LD_PRELOAD");
  for (std::size_t start = 0, end = 0; start < before.size(); start = end + 1) {
    end = std::min(before.find_first_of(kSeparators, start), before.size());
    const fs::path other = before.substr(start, end - start);
    if (!other.empty() && other.filename() != kLibraryName) list += ":" + other.string();
  }
  setenv("LD_PRELOAD", list.c_str(), 1);
}

}  // namespace gleaner::tools
