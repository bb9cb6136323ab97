#include "tools/report/symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdlib>

#include "tools/report/hex.h"

namespace gleaner::tools::report {
namespace {

// Left to itself, libdw would look outside the sysroot. module_files.cpp does the looking.
constexpr Dwfl_Callbacks kNoSearching{
    .find_elf = nullptr,
    .find_debuginfo = [](Dwfl_Module*, void**, const char*, Dwarf_Addr, const char*, const char*,
                         GElf_Word, char**) { return -1; },
    .section_address = dwfl_offline_section_address,
    .debuginfo_path = nullptr,
};

// libdw gives a size of 0 or -1 for none.
std::string id_in_hex(const void* bytes, ssize_t size) {
  return size > 0 ? to_hex({static_cast<const char*>(bytes), std::size_t(size)}) : "";
}

}  // namespace

std::shared_ptr<ElfFile> ElfFile::open(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), R_OK) != 0) return nullptr;
  auto file = std::make_shared<ElfFile>();
  file->path_ = path;
  file->modified_unix_ms_ = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000;
  file->session_.reset(dwfl_begin(&kNoSearching));
  // Opening a pipe would wait for ever.
  if (S_ISREG(status.st_mode)) {
    file->module_ = dwfl_report_elf(file->session_.get(), "", path.c_str(), -1, 0, true);
  }
  Dwarf_Addr bias = 0;
  file->elf_ = dwfl_module_getelf(file->module_, &bias);
  if (file->elf_ != nullptr) return file;
  file.reset();
  errno = ENOEXEC;
  return nullptr;
}

std::shared_ptr<ElfFile> ElfFile::download(const std::string& build_id) {
  const char* servers = std::getenv("DEBUGINFOD_URLS");
  if (servers == nullptr || *servers == '\0' || build_id.empty()) return nullptr;
  if (::isatty(STDERR_FILENO) != 0) ::setenv("DEBUGINFOD_PROGRESS", "1", 0);

  const std::unique_ptr<Dwfl, void (*)(Dwfl*)> session(dwfl_begin(&kNoSearching), dwfl_end);
  Dwfl_Module* module = dwfl_report_module(session.get(), "", 0, 1);
  const std::string id = from_hex(build_id).value_or("");
  const auto* bytes = reinterpret_cast<const unsigned char*>(id.data());
  if (dwfl_module_report_build_id(module, bytes, id.size(), 0) != 0) return nullptr;
  char* name = nullptr;
  const int descriptor =
      dwfl_standard_find_debuginfo(module, nullptr, "", 0, nullptr, nullptr, 0, &name);
  std::free(name);
  if (descriptor < 0) return nullptr;
  std::shared_ptr<ElfFile> file = open(fmt::format("/proc/self/fd/{}", descriptor));
  ::close(descriptor);
  return file && file->build_id() == build_id ? file : nullptr;
}

std::string ElfFile::build_id() const {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf_, &bytes);
  return id_in_hex(bytes, size);
}

std::uint32_t ElfFile::checksum() const {
  std::size_t size = 0;
  const char* bytes = elf_rawfile(elf_, &size);
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes), size);
}

std::optional<DebugLink> ElfFile::debug_link() const {
  GElf_Word checksum = 0;
  const char* name = dwelf_elf_gnu_debuglink(elf_, &checksum);
  if (name == nullptr) return std::nullopt;
  return DebugLink{name, checksum};
}

std::vector<Symbol> ElfFile::functions() const {
  std::vector<Symbol> symbols;
  const int count = dwfl_module_getsymtab(module_);
  for (int index = 1; index < count; ++index) {
    GElf_Sym symbol{};
    GElf_Addr start = 0;
    GElf_Word section = SHN_UNDEF;
    const char* name =
        dwfl_module_getsym_info(module_, index, &symbol, &start, &section, nullptr, nullptr);
    if (name != nullptr && section != SHN_UNDEF && GELF_ST_TYPE(symbol.st_info) == STT_FUNC) {
      symbols.push_back(
          {start, start + symbol.st_size, name, GELF_ST_BIND(symbol.st_info) != STB_LOCAL});
    }
  }
  return symbols;
}

Dwarf* ElfFile::dwarf() {
  if (!dwarf_) dwarf_.reset(dwarf_begin_elf(elf_, DWARF_C_READ, nullptr));
  return dwarf_.get();
}

std::optional<SharedDebugLink> ElfFile::shared_debug_link() {
  const char* path = nullptr;
  const void* bytes = nullptr;
  const ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf(), &path, &bytes);
  if (size <= 0) return std::nullopt;
  return SharedDebugLink{path, id_in_hex(bytes, size)};
}

}  // namespace gleaner::tools::report
