#include "tools/report/symbols/module_files.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <deque>
#include <filesystem>
#include <utility>

#include "tools/report/symbols/elf_file.h"

namespace gleaner::tools::report {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;
using File = std::shared_ptr<ElfFile>;

constexpr std::string_view kSystemDebugDirectory = "/usr/lib/debug";
constexpr std::string_view kDeleted = " (deleted)";

// Follows symbolic links as a process with this root would. The kernel's way leads out of it.
fs::path under_root(const fs::path& root, const fs::path& path) {
  if (root.empty()) return path;
  constexpr int kMostLinks = 40;
  std::deque<fs::path> rest(path.begin(), path.end());
  fs::path inside = "/";
  for (int links = 0; !rest.empty() && links < kMostLinks;) {
    const fs::path next = (inside / rest.front()).lexically_normal();
    rest.pop_front();
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(root / next.relative_path(), not_a_link);
    if (not_a_link || next == "/") {
      inside = next;
    } else {
      rest.insert(rest.begin(), target.begin(), target.end());
      ++links;
    }
  }
  return root / inside.relative_path();
}

File first_of(const Paths& candidates, auto is_right) {
  for (const fs::path& path : candidates) {
    if (File file = ElfFile::open(path); file && is_right(*file)) return file;
  }
  return nullptr;
}

class Search {
 public:
  Search(const Module& module, const SearchPaths& paths)
      : module_(module), debug_directories_(paths.debug_directories), root_(paths.sysroot) {
    std::string_view file = module.file;
    if (file.ends_with(kDeleted)) file.remove_suffix(kDeleted.size());
    path_ = file;
    if (root_.empty() && module.running_in) root_ = process_directory() / "root";
  }

  ModuleFiles run() {
    ModuleFiles files;
    files.binary = first_of(binary_candidates(), [&](ElfFile& file) { return is_binary(file); });
    files.debug =
        files.binary && has_units(*files.binary) ? files.binary : find_debug(files.binary);
    if (files.debug && !attach_shared_debug(files)) {
      files.problem = fmt::format("has no lines: its debug file needs {}, which was not found.",
                                  files.debug->shared_debug_link()->path);
      files.binary = std::exchange(files.debug, nullptr);
    } else if (!files.binary && !files.debug) {
      files.problem = why_no_binary();
    } else if (module_.build_id.empty()) {
      files.problem = "has no build id, so its names are right only if it is the file that ran.";
    } else if (!files.debug) {
      files.problem = fmt::format(
          "has no debug information, so its frames lack lines and some lack names. Install its "
          "debug package (build id {}), or use --debug-dir or DEBUGINFOD_URLS.",
          module_.build_id);
    }
    return files;
  }

 private:
  static bool has_units(ElfFile& file) {
    Dwarf_CU* unit = nullptr;
    return dwarf_get_units(file.dwarf(), nullptr, &unit, nullptr, nullptr, nullptr, nullptr) == 0;
  }

  [[nodiscard]] fs::path process_directory() const {
    return fmt::format("/proc/{}", module_.running_in.value_or(0));
  }

  [[nodiscard]] bool is_binary(const ElfFile& file) const {
    if (file.build_id() != module_.build_id) return false;
    return !module_.build_id.empty() || file.modified_unix_ms() <= module_.started_unix_ms;
  }

  [[nodiscard]] Paths binary_candidates() const {
    Paths paths{under_root(root_, path_)};
    if (module_.running_in) add_mapped_files(paths);
    // The name alone says too little.
    if (module_.build_id.empty()) return paths;
    for (const fs::path directory : debug_directories_)
      paths.push_back(directory / path_.filename());
    paths.push_back(path_);
    return paths;
  }

  // A running process still holds the file that an upgrade has replaced.
  void add_mapped_files(Paths& paths) const {
    Paths links{process_directory() / "exe"};
    std::error_code error;
    for (fs::directory_iterator entry(process_directory() / "map_files", error), end; entry != end;
         entry.increment(error)) {
      links.push_back(entry->path());
    }
    for (const fs::path& link : links) {
      const std::string target = fs::read_symlink(link, error);
      const bool was_here = target == path_.string().append(kDeleted);
      if (was_here || (!module_.build_id.empty() && target.ends_with(kDeleted))) {
        paths.push_back(link);
      }
    }
  }

  // `relative` under each debug directory: the user's, the sysroot's and our own.
  void add_debug_paths(Paths& paths, const fs::path& relative) const {
    for (const fs::path directory : debug_directories_) paths.push_back(directory / relative);
    paths.push_back(under_root(root_, kSystemDebugDirectory / relative));
    if (!root_.empty()) paths.push_back(kSystemDebugDirectory / relative);
  }

  [[nodiscard]] Paths paths_by_build_id(const std::string& id) const {
    Paths paths;
    if (id.size() > 2) {
      add_debug_paths(paths, fmt::format(".build-id/{}/{}.debug", id.substr(0, 2), id.substr(2)));
    }
    return paths;
  }

  [[nodiscard]] File find_debug(const File& binary) const {
    const std::optional<DebugLink> link = binary ? binary->debug_link() : std::nullopt;
    const fs::path name = link ? link->name : path_.filename().string() + ".debug";
    Paths paths = paths_by_build_id(module_.build_id);
    paths.push_back(under_root(root_, path_.parent_path() / name));
    paths.push_back(under_root(root_, path_.parent_path() / ".debug" / name));
    add_debug_paths(paths, path_.parent_path().relative_path() / name);
    add_debug_paths(paths, name);
    add_debug_paths(paths, path_.filename());  // A copy from before it was stripped.
    const File found = first_of(paths, [&](ElfFile& file) {
      const bool belongs = module_.build_id.empty() ? link && file.checksum() == link->checksum
                                                    : file.build_id() == module_.build_id;
      return belongs && has_units(file);
    });
    return found ? found : ElfFile::download(module_.build_id);
  }

  // Without this, libdw would take any file of the right name, and read wrong names from it.
  bool attach_shared_debug(ModuleFiles& files) const {
    const std::optional<SharedDebugLink> link = files.debug->shared_debug_link();
    if (!link) return true;
    const fs::path path = link->path;
    std::error_code ignored;
    Paths paths = paths_by_build_id(link->build_id);
    paths.push_back(under_root(root_, path));
    paths.push_back(fs::path(files.debug->path()).parent_path() / path);
    paths.push_back(fs::canonical(files.debug->path(), ignored).parent_path() / path);
    add_debug_paths(paths, path.lexically_relative(kSystemDebugDirectory));
    add_debug_paths(paths, path.filename());
    files.shared_debug =
        first_of(paths, [&](ElfFile& file) { return file.build_id() == link->build_id; });
    if (!files.shared_debug) files.shared_debug = ElfFile::download(link->build_id);
    if (!files.shared_debug || files.shared_debug->dwarf() == nullptr) return false;
    dwarf_setalt(files.debug->dwarf(), files.shared_debug->dwarf());
    return true;
  }

  [[nodiscard]] std::string why_no_binary() const {
    const auto or_none = [](const std::string& id) { return id.empty() ? "none" : id; };
    const File file = ElfFile::open(under_root(root_, path_));
    const int error = errno;
    const std::string where = root_.empty() ? "" : " under " + root_.string();
    std::string cause;
    if (file && file->build_id() == module_.build_id) {
      cause = "has no build id and has changed since the process started";
    } else if (file) {
      cause = fmt::format("is another build{} (build id {}; the process ran {})", where,
                          or_none(file->build_id()), or_none(module_.build_id));
    } else if (error == ENOENT) {
      cause = "was not found" + where;
    } else {
      cause = fmt::format("cannot be read{} ({})", where,
                          error == ENOEXEC ? "not an ELF file" : std::strerror(error));
    }
    return cause + ", so its frames have no names. Give the one that ran with --sysroot" +
           (module_.build_id.empty() ? "." : " or --debug-dir.");
  }

  const Module& module_;
  const std::vector<std::string>& debug_directories_;
  fs::path root_;
  fs::path path_;
};

}  // namespace

ModuleFiles find_files(const Module& module, const SearchPaths& paths) {
  return Search(module, paths).run();
}

}  // namespace gleaner::tools::report
