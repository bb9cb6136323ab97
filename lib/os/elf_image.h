// A shared object as it lies in memory. Reading it takes no lock and allocates nothing.
#pragma once

#include <elf.h>

#include <span>

#include "lib/base/address.h"
#include "lib/base/function_ref.h"

namespace gleaner::os {

class ElfImage {
 public:
  explicit ElfImage(Address header);

  // The object that holds this code.
  static ElfImage own();

  [[nodiscard]] Address bias() const { return bias_; }

  // The last loaded segment with all of `flags`, and the one that holds `address`.
  [[nodiscard]] Range segment_with(unsigned flags) const;
  [[nodiscard]] const Elf64_Phdr* segment_at(Address address) const;

  // The whole segment that holds it.
  [[nodiscard]] Range symbol_table() const;

  // Runs `write` with `memory` writable, if it can be made so. It lies within one segment.
  void write_to(Range memory, FunctionRef<void()> write) const;

  // A name has one definition for each of its versions.
  void for_each_definition(const char* name, FunctionRef<void(Elf64_Sym&)> visit) const;
  // The one that a new program would be linked to.
  [[nodiscard]] const Elf64_Sym* default_definition(const char* name) const;
  void for_each_export(FunctionRef<void(const char* name, Address)> visit) const;

 private:
  [[nodiscard]] Address dynamic_address(Elf64_Sxword tag) const;
  void for_each_in_bucket(std::uint32_t bucket,
                          FunctionRef<void(const char*, Elf64_Sym&)> visit) const;
  void for_each_without_gnu_hash(FunctionRef<void(const char*, Elf64_Sym&)> visit) const;

  std::span<const Elf64_Phdr> segments_;
  Address bias_ = 0;
  const std::uint32_t* hash_table_ = nullptr;
};

// The address of one of the kernel's functions in the vDSO, or 0.
Address find_in_vdso(const char* name);

}  // namespace gleaner::os
