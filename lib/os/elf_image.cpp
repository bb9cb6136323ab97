#include "lib/os/elf_image.h"

#include <sys/auxv.h>

#include <algorithm>
#include <string_view>

#include "lib/os/memory.h"

extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace gleaner::os {
namespace {

std::span<const Elf64_Phdr> segments_of(Address header) {
  const auto& file = *pointer_to<const Elf64_Ehdr>(header);
  return {pointer_to<const Elf64_Phdr>(header + file.e_phoff), file.e_phnum};
}

Address bias_of(Address header) {
  Address bias = 0;
  for (const Elf64_Phdr& segment : segments_of(header)) {
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) bias = header - segment.p_vaddr;
  }
  return bias;
}

const Elf64_Dyn* dynamic_part(Address bias, std::span<const Elf64_Phdr> segments) {
  const auto found = std::ranges::find(segments, PT_DYNAMIC, &Elf64_Phdr::p_type);
  return found != segments.end() ? pointer_to<const Elf64_Dyn>(bias + found->p_vaddr) : nullptr;
}

}  // namespace

ElfImage::ElfImage(Address header) : ElfImage(bias_of(header), segments_of(header)) {}

ElfImage::ElfImage(Address bias, std::span<const Elf64_Phdr> segments)
    : SymbolTable(bias, dynamic_part(bias, segments)), segments_(segments) {}

ElfImage ElfImage::own() { return ElfImage(address_of(&__ehdr_start)); }

ElfImage ElfImage::around(const SymbolTable& symbols) {
  Address page = align_down(symbols.address_of_symbols(), kPageSize);
  while (std::string_view(pointer_to<const char>(page), SELFMAG) != ELFMAG) page -= kPageSize;
  return ElfImage(page);
}

Range ElfImage::segment_with(unsigned flags) const {
  Range found;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & flags) == flags) {
      found = Range::sized(bias() + segment.p_vaddr, segment.p_memsz);
    }
  }
  return found;
}

const Elf64_Phdr* ElfImage::segment_at(Address address) const {
  for (const Elf64_Phdr& segment : segments_) {
    const Range range = Range::sized(bias() + segment.p_vaddr, segment.p_memsz);
    if (segment.p_type == PT_LOAD && range.contains(address)) return &segment;
  }
  return nullptr;
}

Range ElfImage::symbol_table() const {
  const Elf64_Phdr* segment = segment_at(address_of_symbols());
  return segment != nullptr ? Range::sized(bias() + segment->p_vaddr, segment->p_memsz) : Range{};
}

void ElfImage::write_to(Range memory, FunctionRef<void()> write) const {
  const Elf64_Phdr* home = segment_at(memory.start);
  if (home == nullptr) return;
  Range read_only = memory.widened_to(system_page_size());
  if ((home->p_flags & PF_W) != 0) {
    // The loader protects the whole pages of the part that it has finished with.
    const auto sealed = std::ranges::find(segments_, PT_GNU_RELRO, &Elf64_Phdr::p_type);
    const Address end = sealed != segments_.end() ? bias() + sealed->p_vaddr + sealed->p_memsz : 0;
    read_only = read_only.within({0, align_down(end, system_page_size())});
  }
  const int access = PROT_READ | ((home->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  if (!protect(read_only, access | PROT_WRITE)) return;
  write();
  protect(read_only, access);
}

void ElfImage::for_each_data_word(FunctionRef<void(Address&)> visit) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    const Range data = Range::sized(bias() + segment.p_vaddr, segment.p_filesz);
    for (Address at = align_up(data.start, sizeof at); at + sizeof at <= data.end;
         at += sizeof at) {
      visit(*pointer_to<Address>(at));
    }
  }
}

Address find_in_vdso(const char* name) {
  const Address header = getauxval(AT_SYSINFO_EHDR);
  if (header == 0) return 0;
  const ElfImage vdso(header);
  const Elf64_Sym* symbol = vdso.default_definition(name);
  return symbol != nullptr ? vdso.bias() + symbol->st_value : 0;
}

}  // namespace gleaner::os
