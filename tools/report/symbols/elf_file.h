// An ELF file, opened through elfutils: a program, a library or a separate debug file.
#pragma once

#include <elfutils/libdwfl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gleaner::tools::report {

struct Symbol {
  std::uint64_t start;
  std::uint64_t end;
  const char* name;  // Lives as long as the file.
  bool is_global;
};

// Names the file that holds what was stripped from this one.
struct DebugLink {
  std::string name;
  std::uint32_t checksum;
};

// Names the file into which dwz moved what several debug files had in common.
struct SharedDebugLink {
  std::string path;
  std::string build_id;
};

class ElfFile {
 public:
  // Null, with errno set, unless the path leads to a regular file in ELF format.
  static std::shared_ptr<ElfFile> open(const std::string& path);
  // Null unless DEBUGINFOD_URLS is set and a debug file with this build id can be had.
  static std::shared_ptr<ElfFile> download(const std::string& build_id);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string build_id() const;
  [[nodiscard]] std::uint32_t checksum() const;
  [[nodiscard]] std::uint64_t modified_unix_ms() const { return modified_unix_ms_; }
  [[nodiscard]] std::optional<DebugLink> debug_link() const;
  [[nodiscard]] std::vector<Symbol> functions() const;

  // Null if there is none. Its addresses are the file's own.
  Dwarf* dwarf();
  std::optional<SharedDebugLink> shared_debug_link();

 private:
  std::string path_;
  std::uint64_t modified_unix_ms_ = 0;
  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{nullptr, dwfl_end};
  Dwfl_Module* module_ = nullptr;
  Elf* elf_ = nullptr;
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, dwarf_end};
};

}  // namespace gleaner::tools::report
