#include "tools/run/program.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gelf.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <cstdlib>
#include <memory>

#include "lib/base/fields.h"
#include "lib/os/cpu.h"
#include "tools/common/descriptor.h"

namespace gleaner::tools {
namespace {

constexpr int kMostScripts = 5;  // The kernel's own limit.

struct Binary {
  bool is_native = false;
  bool is_32_bit = false;
  std::string loader;  // Empty if it is static.
  bool defines_malloc = false;
  std::string sanitizer;
};

Descriptor open_program(const std::string& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

void read_section(Elf* elf, Elf_Scn* section, Binary& binary) {
  GElf_Shdr header{};
  if (gelf_getshdr(section, &header) == nullptr) return;
  const auto name_at = [&](std::size_t offset) -> std::string_view {
    const char* name = elf_strptr(elf, header.sh_link, offset);
    return name != nullptr ? name : "";
  };
  if (header.sh_type == SHT_DYNSYM) {
    Elf_Data* symbols = elf_getdata(section, nullptr);
    GElf_Sym symbol{};
    for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
      binary.defines_malloc |= symbol.st_shndx != SHN_UNDEF && name_at(symbol.st_name) == "malloc";
    }
  } else if (header.sh_type == SHT_DYNAMIC) {
    Elf_Data* entries = elf_getdata(section, nullptr);
    GElf_Dyn entry{};
    for (int index = 0; gelf_getdyn(entries, index, &entry) != nullptr; ++index) {
      const std::string_view needed = entry.d_tag == DT_NEEDED ? name_at(entry.d_un.d_val) : "";
      for (const char* runtime : {"libasan.", "libtsan.", "liblsan.", "libclang_rt.asan"}) {
        if (needed.starts_with(runtime)) binary.sanitizer = needed;
      }
    }
  }
}

std::optional<Binary> read_binary(const std::string& path) {
  const Descriptor file = open_program(path);
  elf_version(EV_CURRENT);
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file.number(), ELF_C_READ, nullptr),
                                                elf_end);
  GElf_Ehdr header{};
  if (!elf || gelf_getehdr(elf.get(), &header) == nullptr) return std::nullopt;
  Binary binary;
  binary.is_32_bit = header.e_ident[EI_CLASS] == ELFCLASS32;
  binary.is_native = header.e_machine == cpu::kElfMachine;
  GElf_Phdr segment{};
  for (int index = 0; gelf_getphdr(elf.get(), index, &segment) != nullptr; ++index) {
    std::array<char, 4096> name{};
    if (segment.p_type == PT_INTERP &&
        pread(file.number(), name.data(), name.size() - 1, segment.p_offset) > 0) {
      binary.loader = name.data();
    }
  }
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    read_section(elf.get(), section, binary);
  }
  return binary;
}

// What follows `#!`, if the file begins so.
std::optional<std::string> script_line(const std::string& path) {
  std::array<char, 256> start{};
  if (read(open_program(path).number(), start.data(), start.size() - 1) < 0) return std::nullopt;
  const std::string text = start.data();
  if (!text.starts_with("#!")) return std::nullopt;
  return text.substr(2, text.find('\n') - 2);
}

// Sees through `env`, its options and its assignments.
std::optional<std::string> program_named_by(const std::string& line) {
  Fields words(line);
  std::string interpreter(words.word());
  if (!interpreter.ends_with("/env")) return interpreter;
  for (std::string_view word; !(word = words.word()).empty();) {
    if (word == "-u" || word == "-C") {
      words.word();
    } else if (!word.starts_with('-') && word.find('=') == std::string_view::npos) {
      return find_program(std::string(word));
    }
  }
  return interpreter;
}

// Why the kernel would tell the loader to distrust the environment, or nothing.
std::string_view gained_privilege(const std::string& path) {
  struct stat file {};
  struct statvfs mount {};
  if (stat(path.c_str(), &file) != 0 || statvfs(path.c_str(), &mount) != 0 ||
      (mount.f_flag & ST_NOSUID) != 0 || prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1) {
    return "";
  }
  constexpr mode_t kSetsGroup = S_ISGID | S_IXGRP;
  if ((file.st_mode & S_ISUID) != 0 && file.st_uid != getuid()) return "is set-user-id";
  if ((file.st_mode & kSetsGroup) == kSetsGroup && file.st_gid != getgid()) {
    return "is set-group-id";
  }
  if (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0) {
    return "has file capabilities";
  }
  return "";
}

std::optional<Obstacle> obstacle_in(const std::string& path) {
  if (const std::string_view privilege = gained_privilege(path); !privilege.empty()) {
    return Obstacle{
        fmt::format("{}, so the loader ignores LD_PRELOAD; run it as the user it is to be, or "
                    "grant its privileges from outside, as systemd's AmbientCapabilities does",
                    privilege)};
  }
  const std::optional<Binary> binary = read_binary(path);
  if (!binary) return std::nullopt;
  if (binary->is_32_bit) return Obstacle{"is a 32-bit program, and gleaner is 64-bit", true};
  if (!binary->is_native) {
    return Obstacle{fmt::format("is not for {}, as gleaner is", cpu::kName), true};
  }
  if (binary->loader.empty()) {
    if (path.find("/ld-linux") != std::string::npos) return std::nullopt;  // The loader itself.
    return Obstacle{"is statically linked, so only the programs that it starts can run on gleaner"};
  }
  if (binary->loader.find("musl") != std::string::npos) {
    return Obstacle{"is built for musl, and gleaner needs glibc", true};
  }
  if (!binary->sanitizer.empty()) {
    return Obstacle{fmt::format("uses {}, which must be its only malloc", binary->sanitizer), true};
  }
  if (binary->defines_malloc) {
    return Obstacle{
        "defines its own malloc, so gleaner gets only the calls that it passes on; use a "
        "build with the system's allocator"};
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* set = std::getenv("PATH");
  const std::string folders = set != nullptr ? set : "/bin:/usr/bin";
  for (std::size_t start = 0, end = 0; start <= folders.size(); start = end + 1) {
    end = std::min(folders.find(':', start), folders.size());
    std::string path = (end == start ? "." : folders.substr(start, end - start)) + "/" + name;
    struct stat file {};
    if (stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
        access(path.c_str(), X_OK) == 0) {
      return path;
    }
  }
  return std::nullopt;
}

bool is_program(const std::string& path) {
  struct stat file {};
  // Reading a pipe or a terminal would take somebody's input.
  return stat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) &&
         (script_line(path) || read_binary(path));
}

std::optional<Obstacle> find_obstacle(const std::string& path) {
  std::string binary = path;
  for (int scripts = 0; scripts < kMostScripts; ++scripts) {
    const std::optional<std::string> line = script_line(binary);
    if (!line) break;
    binary = program_named_by(*line).value_or("");
  }
  std::optional<Obstacle> found = obstacle_in(binary);
  if (!found) return found;
  const std::string subject =
      binary == path ? path : fmt::format("{}, which runs {},", binary, path);
  found->explanation = subject + " " + found->explanation;
  return found;
}

std::optional<std::string> missing_interpreter(const std::string& path) {
  const std::optional<std::string> line = script_line(path);
  std::string interpreter =
      line ? std::string(Fields(*line).word()) : read_binary(path).value_or(Binary{}).loader;
  if (interpreter.empty() || access(interpreter.c_str(), F_OK) == 0) return std::nullopt;
  return interpreter;
}

}  // namespace gleaner::tools
