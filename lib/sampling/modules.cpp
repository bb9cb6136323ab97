#include "lib/sampling/modules.h"

#include <link.h>
#include <sys/auxv.h>

#include <atomic>
#include <climits>
#include <cstring>

#include "lib/os/file.h"
#include "lib/os/table.h"
#include "lib/sampling/loaded.h"

namespace gleaner::sampling {
namespace {

constinit os::Table<Module> modules{kMostModules};
constinit std::atomic<std::size_t> count{0};
constinit std::array<ModuleId, 256> recently_found{};  // By identity.
constinit os::Region paths{16 * kMiB};
constinit std::size_t paths_used = 0;
constinit std::string_view executable;

std::string_view keep(std::string_view path) {
  if (!paths.ensure(paths_used + path.size() + 1)) return {};
  char* copy = pointer_to<char>(paths.start() + paths_used);
  paths_used += path.size();
  std::memcpy(copy, path.data(), path.size());
  return {copy, path.size()};
}

std::span<const Elf64_Phdr> segments_of(const Loaded& loaded, CheckedMemory& memory) {
  Address start = 0;
  std::size_t size = 0;
  if (const auto header = memory.read<Elf64_Ehdr>(loaded.memory.start);
      header && std::memcmp(header->e_ident, ELFMAG, SELFMAG) == 0) {
    start = loaded.memory.start + header->e_phoff;
    size = header->e_phnum;
  } else if (loaded.record == _r_debug.r_map) {
    // The loader knows an executable with gaps only segment by segment.
    start = getauxval(AT_PHDR);
    size = getauxval(AT_PHNUM);
  }
  if (!memory.is_readable(Range::sized(start, size * sizeof(Elf64_Phdr)))) return {};
  return {pointer_to<const Elf64_Phdr>(start), size};
}

std::span<const std::uint8_t> build_id_of(const Loaded& loaded, CheckedMemory& memory) {
  constexpr std::size_t kNameSize = sizeof ELF_NOTE_GNU;
  for (const Elf64_Phdr& segment : segments_of(loaded, memory)) {
    const Range notes = Range::sized(loaded.record->l_addr + segment.p_vaddr, segment.p_memsz);
    if (segment.p_type != PT_NOTE || !memory.is_readable(notes)) continue;
    const std::size_t alignment = segment.p_align == 8 ? 8 : 4;
    for (Address at = align_up(notes.start, 4); at + sizeof(Elf64_Nhdr) <= notes.end;) {
      const auto& note = *pointer_to<const Elf64_Nhdr>(at);
      const Address name = at + sizeof note;
      const Range body = Range::sized(align_up(name + note.n_namesz, alignment), note.n_descsz);
      if (body.end <= notes.end && note.n_type == NT_GNU_BUILD_ID && note.n_namesz == kNameSize &&
          body.size() <= sizeof Module::build_id_room &&
          std::memcmp(pointer_to(name), ELF_NOTE_GNU, kNameSize) == 0) {
        return {pointer_to<const std::uint8_t>(body.start), body.size()};
      }
      at = align_up(body.end, alignment);
    }
  }
  return {};
}

std::uint64_t mix_bytes(std::uint64_t hash, const void* bytes, std::size_t size) {
  for_each_piece(Range::sized(address_of(bytes), size), sizeof hash, [&](Range piece) {
    std::uint64_t word = 0;
    std::memcpy(&word, pointer_to(piece.start), piece.size());
    hash = mix(hash, word);
  });
  return hash;
}

std::string_view path_for(const Exclusive& exclusive, std::string_view name) {
  if (name.empty()) return executable_path(exclusive);
  const bool relative = name.front() != '/' && name.find('/') != std::string_view::npos;
  return relative ? keep(os::absolute_path(name).view()) : keep(name);
}

// Addresses say nothing: after a dlclose, another library may get the very same ones.
std::optional<ModuleId> identify(const Exclusive& exclusive, const Loaded& loaded,
                                 CheckedMemory& memory) {
  const std::string_view name = loaded.record->l_name != nullptr ? loaded.record->l_name : "";
  const std::span<const std::uint8_t> build_id = build_id_of(loaded, memory);
  std::uint64_t identity = mix(1, loaded.unwind_tables - loaded.record->l_addr);
  if (loaded.unwind_tables == 0) identity = 1;
  identity = mix_bytes(identity, name.data(), name.size());
  identity = mix_bytes(identity, build_id.data(), build_id.size());

  const std::size_t known = count;
  ModuleId& id = recently_found[identity % recently_found.size()];
  if (id < known && modules[id].identity == identity) return id;
  for (id = 0; id < known; ++id) {
    if (modules[id].identity == identity) return id;
  }
  if (!modules.ensure(known + 1)) return std::nullopt;
  const std::string_view path = path_for(exclusive, name);
  modules[id] = {.identity = identity,
                 .path_start = path.data(),
                 .path_size = static_cast<std::uint16_t>(path.size()),
                 .build_id_size = static_cast<std::uint8_t>(build_id.size()),
                 .build_id_room = {}};
  std::ranges::copy(build_id, modules[id].build_id_room.begin());
  count = known + 1;
  return id;
}

}  // namespace

std::optional<Placement> locate(const Exclusive& exclusive, Address code, CheckedMemory& memory) {
  const std::optional<Loaded> loaded = find_loaded(code, memory);
  if (!loaded) return std::nullopt;
  const std::optional<ModuleId> id = identify(exclusive, *loaded, memory);
  if (!id) return std::nullopt;
  return Placement{*id, loaded->memory, loaded->record->l_addr, loaded->unwind_tables};
}

std::size_t module_count() { return count; }

const Module& module_at(ModuleId id) { return modules[id]; }

std::string_view executable_path(const Exclusive&) {
  if (!executable.empty()) return executable;
  std::array<char, PATH_MAX> link;
  const long size =
      os::call(SYS_readlinkat, AT_FDCWD, "/proc/thread-self/exe", link.data(), link.size());
  std::string_view path(link.data(), std::max(size, 0L));
  constexpr std::string_view kDeleted = " (deleted)";
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  // With no interpreter, the kernel ran the loader itself, as in `ld.so ./program`. That puts the
  // program's name in AT_EXECFN.
  if (!path.empty() && getauxval(AT_BASE) != 0) return executable = keep(path);
  return executable = keep(os::absolute_path(pointer_to<const char>(getauxval(AT_EXECFN))).view());
}

}  // namespace gleaner::sampling
