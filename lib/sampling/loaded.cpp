#include "lib/sampling/loaded.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <span>

#include "lib/sampling/modules.h"

#ifdef DLFO_EH_SEGMENT_TYPE
#pragma weak _dl_find_object  // Null before glibc 2.35.
#endif

namespace gleaner::sampling {
namespace {

std::optional<Loaded> if_holds(Address code, const link_map* record, Address bias,
                               std::span<const Elf64_Phdr> segments) {
  Loaded loaded{{SIZE_MAX, 0}, record, 0};
  for (const Elf64_Phdr& segment : segments) {
    const Range memory = Range::sized(bias + segment.p_vaddr, segment.p_memsz);
    if (segment.p_type == PT_GNU_EH_FRAME) loaded.unwind_tables = memory.start;
    if (segment.p_type != PT_LOAD) continue;
    loaded.memory = {std::min(loaded.memory.start, memory.start),
                     std::max(loaded.memory.end, memory.end)};
  }
  if (code < loaded.memory.start || code >= loaded.memory.end) return std::nullopt;
  return loaded;
}

// Another thread may be unloading any library but the one that we are running in, so no link of the
// list is trusted. A library's bias is the address of its header.
std::optional<Loaded> search_list(Address code, CheckedMemory& memory) {
  const link_map* program = _r_debug.r_map;
  if (program == nullptr) return std::nullopt;
  const std::span segments(pointer_to<const Elf64_Phdr>(getauxval(AT_PHDR)), getauxval(AT_PHNUM));
  if (const auto loaded = if_holds(code, program, program->l_addr, segments)) return loaded;

  const link_map* nearest = nullptr;
  Address bias = 0;
  const link_map* next = program->l_next;
  for (std::size_t steps = 0; next != nullptr && steps < kMostModules; ++steps) {
    const std::optional<link_map> record = memory.read<link_map>(address_of(next));
    if (!record) break;
    if (record->l_addr <= code && record->l_addr > bias) nearest = next, bias = record->l_addr;
    next = record->l_next;
  }
  struct Headers {
    Elf64_Ehdr file;
    std::array<Elf64_Phdr, 16> room;
  };
  const std::optional<Headers> headers = os::read_if_readable<Headers>(bias);
  if (!headers || std::memcmp(headers->file.e_ident, ELFMAG, SELFMAG) != 0 ||
      headers->file.e_phoff != sizeof headers->file) {
    return std::nullopt;
  }
  const std::size_t count = std::min<std::size_t>(headers->file.e_phnum, headers->room.size());
  return if_holds(code, nearest, bias, {headers->room.data(), count});
}

}  // namespace

std::optional<Loaded> find_loaded(Address code, CheckedMemory& memory) {
#ifdef DLFO_EH_SEGMENT_TYPE
  if (&_dl_find_object != nullptr) {
    dl_find_object found;
    if (_dl_find_object(pointer_to(code), &found) != 0 || found.dlfo_link_map == nullptr) return {};
    return Loaded{{address_of(found.dlfo_map_start), address_of(found.dlfo_map_end)},
                  found.dlfo_link_map,
                  address_of(found.dlfo_eh_frame)};
  }
#endif
  return search_list(code, memory);
}

}  // namespace gleaner::sampling
