// The dynamic symbols of a loaded object. Reading them takes no lock and allocates nothing.
#pragma once

#include <elf.h>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::os {

class SymbolTable {
 public:
  // What the loader's list says of an object. The bias is the address of its header only if it was
  // linked for address zero.
  SymbolTable(Address bias, const Elf64_Dyn* dynamic);

  [[nodiscard]] Address bias() const { return bias_; }
  [[nodiscard]] Address address_of_symbols() const { return address_of(symbols_); }

  // A name has one definition for each of its versions.
  void for_each_definition(const char* name, FunctionRef<void(Elf64_Sym&)> visit) const;
  // The one that a new program would be linked to.
  [[nodiscard]] const Elf64_Sym* default_definition(const char* name) const;
  void for_each_export(FunctionRef<void(const char* name, Address)> visit) const;

 private:
  using Visit = FunctionRef<void(const char*, Elf64_Sym&)>;

  void for_each_in_bucket(std::uint32_t bucket, Visit visit) const;
  void for_each_without_gnu_hash(Visit visit) const;

  Address bias_;
  Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const Elf64_Versym* versions_ = nullptr;
  const std::uint32_t* gnu_hash_ = nullptr;
  const std::uint32_t* old_hash_ = nullptr;
};

}  // namespace gleaner::os
