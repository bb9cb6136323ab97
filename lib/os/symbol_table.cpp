#include "lib/os/symbol_table.h"

#include <algorithm>
#include <span>
#include <string_view>

namespace gleaner::os {
namespace {

// The loader adds the bias in place, except where the entry is read-only. Either way, the table
// lies near the entry.
template <typename T>
void find_table(T*& table, const Elf64_Dyn& entry, Address bias) {
  const auto distance = [here = address_of(&entry)](Address there) {
    return std::min(there - here, here - there);
  };
  table = pointer_to<T>(std::ranges::min(entry.d_un.d_ptr, entry.d_un.d_ptr + bias, {}, distance));
}

}  // namespace

SymbolTable::SymbolTable(Address bias, const Elf64_Dyn* dynamic) : bias_(bias) {
  for (const Elf64_Dyn* entry = dynamic; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_SYMTAB) find_table(symbols_, *entry, bias);
    if (entry->d_tag == DT_STRTAB) find_table(names_, *entry, bias);
    if (entry->d_tag == DT_VERSYM) find_table(versions_, *entry, bias);
    if (entry->d_tag == DT_GNU_HASH) find_table(gnu_hash_, *entry, bias);
    if (entry->d_tag == DT_HASH) find_table(old_hash_, *entry, bias);
  }
}

// A GNU hash table: four counts, a Bloom filter, the buckets, then a hash for each symbol, whose
// lowest bit ends a bucket.
void SymbolTable::for_each_in_bucket(std::uint32_t bucket, Visit visit) const {
  const std::uint32_t* buckets = gnu_hash_ + 4 + std::size_t{2} * gnu_hash_[2];
  const std::uint32_t* hashes = buckets + gnu_hash_[0] - gnu_hash_[1];
  for (std::uint32_t index = buckets[bucket]; index != 0; ++index) {
    Elf64_Sym& symbol = symbols_[index];
    if (symbol.st_shndx != SHN_UNDEF) visit(names_ + symbol.st_name, symbol);
    if ((hashes[index] & 1) != 0) break;
  }
}

// The vDSO of aarch64 has only the older table, whose second word counts the symbols.
void SymbolTable::for_each_without_gnu_hash(Visit visit) const {
  if (old_hash_ == nullptr) return;
  for (Elf64_Sym& symbol : std::span(symbols_, old_hash_[1])) {
    if (symbol.st_shndx != SHN_UNDEF) visit(names_ + symbol.st_name, symbol);
  }
}

void SymbolTable::for_each_definition(const char* name, FunctionRef<void(Elf64_Sym&)> visit) const {
  const auto visit_if_named = [&](const char* other, Elf64_Sym& symbol) {
    if (std::string_view(name) == other) visit(symbol);
  };
  if (gnu_hash_ == nullptr) return for_each_without_gnu_hash(visit_if_named);
  std::uint32_t hash = 5381;
  for (const char letter : std::string_view(name)) {
    hash = hash * 33 + static_cast<unsigned char>(letter);
  }
  for_each_in_bucket(hash % gnu_hash_[0], visit_if_named);
}

const Elf64_Sym* SymbolTable::default_definition(const char* name) const {
  constexpr Elf64_Versym kOldVersion = 0x8000;
  const Elf64_Sym* found = nullptr;
  for_each_definition(name, [&](const Elf64_Sym& symbol) {
    if (versions_ == nullptr || (versions_[&symbol - symbols_] & kOldVersion) == 0) found = &symbol;
  });
  return found;
}

void SymbolTable::for_each_export(FunctionRef<void(const char*, Address)> visit) const {
  for (std::uint32_t bucket = 0; gnu_hash_ != nullptr && bucket < gnu_hash_[0]; ++bucket) {
    for_each_in_bucket(
        bucket, [&](const char* name, Elf64_Sym& symbol) { visit(name, bias_ + symbol.st_value); });
  }
}

}  // namespace gleaner::os
