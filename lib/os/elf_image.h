// A shared object as it lies in memory. Reading it takes no lock and allocates nothing.
#pragma once

#include <elf.h>

#include <span>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"
#include "lib/os/symbol_table.h"

namespace gleaner::os {

class ElfImage : public SymbolTable {
 public:
  explicit ElfImage(Address header);
  // As dl_iterate_phdr describes it.
  ElfImage(Address bias, std::span<const Elf64_Phdr> segments);

  // The object that holds this code.
  static ElfImage own();
  // For an object whose symbols are where the linker put them, in the first segment.
  static ElfImage around(const SymbolTable& symbols);

  // The last loaded segment with all of `flags`, and the one that holds `address`.
  [[nodiscard]] Range segment_with(unsigned flags) const;
  [[nodiscard]] const Elf64_Phdr* segment_at(Address address) const;

  // The whole segment that holds it.
  [[nodiscard]] Range symbol_table() const;

  // Runs `write` with `memory` writable, if it can be made so. It lies within one segment.
  void write_to(Range memory, FunctionRef<void()> write) const;

  // The words that the loader may have filled in, and all others that lie among them.
  void for_each_data_word(FunctionRef<void(Address&)> visit) const;

 private:
  std::span<const Elf64_Phdr> segments_;
};

// The address of one of the kernel's functions in the vDSO, or 0.
Address find_in_vdso(const char* name);

}  // namespace gleaner::os
