#include "lib/os/elf_image.h"

#include <sys/auxv.h>

#include <algorithm>
#include <string_view>

#include "lib/os/memory.h"

extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace gleaner::os {

ElfImage::ElfImage(Address header) {
  const auto& file = *pointer_to<const Elf64_Ehdr>(header);
  segments_ = {pointer_to<const Elf64_Phdr>(header + file.e_phoff), file.e_phnum};
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) bias_ = header - segment.p_vaddr;
  }
  hash_table_ = pointer_to<const std::uint32_t>(dynamic_address(DT_GNU_HASH));
}

ElfImage ElfImage::own() { return ElfImage(address_of(&__ehdr_start)); }

Range ElfImage::segment_with(unsigned flags) const {
  Range found;
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & flags) == flags) {
      found = Range::sized(bias_ + segment.p_vaddr, segment.p_memsz);
    }
  }
  return found;
}

const Elf64_Phdr* ElfImage::segment_at(Address address) const {
  for (const Elf64_Phdr& segment : segments_) {
    const Range range = Range::sized(bias_ + segment.p_vaddr, segment.p_memsz);
    if (segment.p_type == PT_LOAD && range.contains(address)) return &segment;
  }
  return nullptr;
}

Range ElfImage::symbol_table() const {
  const Elf64_Phdr* segment = segment_at(dynamic_address(DT_SYMTAB));
  return segment != nullptr ? Range::sized(bias_ + segment->p_vaddr, segment->p_memsz) : Range{};
}

void ElfImage::write_to(Range memory, FunctionRef<void()> write) const {
  const Elf64_Phdr* home = segment_at(memory.start);
  if (home == nullptr) return;
  Range read_only = memory.widened_to(system_page_size());
  if ((home->p_flags & PF_W) != 0) {
    // The loader protects the whole pages of the part that it has finished with.
    const auto sealed = std::ranges::find(segments_, PT_GNU_RELRO, &Elf64_Phdr::p_type);
    const Address end = sealed != segments_.end() ? bias_ + sealed->p_vaddr + sealed->p_memsz : 0;
    read_only = read_only.within({0, align_down(end, system_page_size())});
  }
  const int access = PROT_READ | ((home->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  if (!protect(read_only, access | PROT_WRITE)) return;
  write();
  protect(read_only, access);
}

Address ElfImage::dynamic_address(Elf64_Sxword tag) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (auto* entry = pointer_to<const Elf64_Dyn>(bias_ + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag != tag) continue;
      // The loader adds the bias in place, except where the table is read-only.
      const Address value = entry->d_un.d_ptr;
      return segment_at(value) != nullptr ? value : bias_ + value;
    }
  }
  return 0;
}

// A GNU hash table: four counts, a Bloom filter, the buckets, then a hash for each symbol, whose
// lowest bit ends a bucket.
void ElfImage::for_each_in_bucket(std::uint32_t bucket,
                                  FunctionRef<void(const char*, Elf64_Sym&)> visit) const {
  const std::uint32_t* buckets = hash_table_ + 4 + std::size_t{2} * hash_table_[2];
  const std::uint32_t* hashes = buckets + hash_table_[0] - hash_table_[1];
  auto* symbols = pointer_to<Elf64_Sym>(dynamic_address(DT_SYMTAB));
  const auto* names = pointer_to<const char>(dynamic_address(DT_STRTAB));
  for (std::uint32_t index = buckets[bucket]; index != 0; ++index) {
    if (symbols[index].st_shndx != SHN_UNDEF) visit(names + symbols[index].st_name, symbols[index]);
    if ((hashes[index] & 1) != 0) break;
  }
}

// The vDSO of aarch64 has only the older table, whose second word counts the symbols.
void ElfImage::for_each_without_gnu_hash(FunctionRef<void(const char*, Elf64_Sym&)> visit) const {
  const auto* table = pointer_to<const std::uint32_t>(dynamic_address(DT_HASH));
  if (table == nullptr) return;
  const auto* names = pointer_to<const char>(dynamic_address(DT_STRTAB));
  for (Elf64_Sym& symbol : std::span(pointer_to<Elf64_Sym>(dynamic_address(DT_SYMTAB)), table[1])) {
    if (symbol.st_shndx != SHN_UNDEF) visit(names + symbol.st_name, symbol);
  }
}

void ElfImage::for_each_definition(const char* name, FunctionRef<void(Elf64_Sym&)> visit) const {
  const auto visit_if_named = [&](const char* other, Elf64_Sym& symbol) {
    if (std::string_view(name) == other) visit(symbol);
  };
  if (hash_table_ == nullptr) return for_each_without_gnu_hash(visit_if_named);
  std::uint32_t hash = 5381;
  for (const char letter : std::string_view(name)) {
    hash = hash * 33 + static_cast<unsigned char>(letter);
  }
  for_each_in_bucket(hash % hash_table_[0], visit_if_named);
}

const Elf64_Sym* ElfImage::default_definition(const char* name) const {
  constexpr Elf64_Versym kOldVersion = 0x8000;
  const auto* symbols = pointer_to<const Elf64_Sym>(dynamic_address(DT_SYMTAB));
  const auto* versions = pointer_to<const Elf64_Versym>(dynamic_address(DT_VERSYM));
  const Elf64_Sym* found = nullptr;
  for_each_definition(name, [&](const Elf64_Sym& symbol) {
    if (versions == nullptr || (versions[&symbol - symbols] & kOldVersion) == 0) found = &symbol;
  });
  return found;
}

void ElfImage::for_each_export(FunctionRef<void(const char*, Address)> visit) const {
  for (std::uint32_t bucket = 0; hash_table_ != nullptr && bucket < hash_table_[0]; ++bucket) {
    for_each_in_bucket(
        bucket, [&](const char* name, Elf64_Sym& symbol) { visit(name, bias_ + symbol.st_value); });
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
