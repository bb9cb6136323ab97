#include "lib/sampling/private_library.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "lib/os/file.h"
#include "lib/os/memory.h"

namespace gleaner::sampling {
namespace {

constexpr std::size_t kLargestImage = 16 * kMiB;

// Linkers put the program headers straight after the file's.
struct Headers {
  Elf64_Ehdr file;
  std::array<Elf64_Phdr, 24> room;

  [[nodiscard]] bool are_usable() const {
    return std::memcmp(file.e_ident, ELFMAG, SELFMAG) == 0 && file.e_type == ET_DYN &&
           file.e_machine == cpu::kElfMachine && file.e_phoff == sizeof file &&
           file.e_phnum <= room.size();
  }
  [[nodiscard]] std::span<const Elf64_Phdr> segments() const { return {room.data(), file.e_phnum}; }
};

bool map_segment(os::File file, const Elf64_Phdr& segment, Address base) {
  const Range memory = Range::sized(base + segment.p_vaddr, segment.p_memsz);
  const Range pages = memory.widened_to(kPageSize);
  if (memory.end > base + kLargestImage || segment.p_filesz > segment.p_memsz ||
      segment.p_offset + segment.p_filesz > static_cast<std::size_t>(file.status().st_size)) {
    return false;
  }
  if ((segment.p_flags & PF_W) != 0) {
    return os::map_over(pages) &&
           file.read_at(segment.p_offset, pointer_to(memory.start), segment.p_filesz) ==
               static_cast<long>(segment.p_filesz);
  }
  const int access = PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
  return !os::failed(os::call(SYS_mmap, pages.start, pages.size(), access, MAP_PRIVATE | MAP_FIXED,
                              file.number(), align_down(segment.p_offset, kPageSize)));
}

class Relocator {
 public:
  Relocator(Address base, const Elf64_Dyn* dynamic, Importer import)
      : base_(base), dynamic_(dynamic), import_(import) {}

  void run() const {
    apply(entries<Elf64_Rela>(DT_RELA, DT_RELASZ));
    apply(entries<Elf64_Rela>(DT_JMPREL, DT_PLTRELSZ));
    apply_packed(entries<std::uint64_t>(kPacked, kPackedSize));
  }

 private:
  // DT_RELR and DT_RELRSZ, which older headers lack.
  static constexpr Elf64_Sxword kPacked = 36;
  static constexpr Elf64_Sxword kPackedSize = 35;

  [[nodiscard]] Address value_of(Elf64_Sxword tag) const {
    const Elf64_Dyn* entry = dynamic_;
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }
  template <typename Entry>
  [[nodiscard]] std::span<const Entry> entries(Elf64_Sxword table, Elf64_Sxword size) const {
    return {pointer_to<const Entry>(base_ + value_of(table)), value_of(size) / sizeof(Entry)};
  }
  [[nodiscard]] Address& word(Address offset) const { return *pointer_to<Address>(base_ + offset); }

  [[nodiscard]] Address resolve(std::size_t index) const {
    const Elf64_Sym& symbol = pointer_to<const Elf64_Sym>(base_ + value_of(DT_SYMTAB))[index];
    if (symbol.st_shndx != SHN_UNDEF) return base_ + symbol.st_value;
    if (ELF64_ST_BIND(symbol.st_info) == STB_WEAK) return 0;
    return import_(pointer_to<const char>(base_ + value_of(DT_STRTAB) + symbol.st_name));
  }

  void apply(std::span<const Elf64_Rela> relocations) const {
    for (const Elf64_Rela& relocation : relocations) {
      const unsigned kind = ELF64_R_TYPE(relocation.r_info);
      if (kind == cpu::kRelocateByBias) {
        word(relocation.r_offset) = base_ + relocation.r_addend;
      } else if (std::ranges::count(cpu::kRelocateBySymbol, kind) != 0) {
        word(relocation.r_offset) = resolve(ELF64_R_SYM(relocation.r_info)) + relocation.r_addend;
      }
    }
  }

  // An even entry names a word. An odd one is a bitmap of the 63 words that come next.
  void apply_packed(std::span<const std::uint64_t> packed) const {
    Address next = 0;
    for (const std::uint64_t entry : packed) {
      const bool is_bitmap = (entry & 1) != 0;
      if (!is_bitmap) next = entry;
      for_each_bit(is_bitmap ? entry >> 1 : 1,
                   [&](std::size_t index) { word(next + index * sizeof(Address)) += base_; });
      next += (is_bitmap ? kWordBits - 1 : 1) * sizeof(Address);
    }
  }

  Address base_;
  const Elf64_Dyn* dynamic_;
  Importer import_;
};

}  // namespace

std::optional<os::ElfImage> load_privately(const char* path, Importer import) {
  const os::OpenFile file(path);
  Headers headers{};
  if (file.read_at(0, &headers, sizeof headers) != sizeof headers || !headers.are_usable()) {
    return std::nullopt;
  }
  const Address base = os::claim_addresses(kLargestImage);
  const Elf64_Dyn* dynamic = nullptr;
  bool has_header = false;
  for (const Elf64_Phdr& segment : headers.segments()) {
    if (segment.p_type == PT_DYNAMIC) dynamic = pointer_to<Elf64_Dyn>(base + segment.p_vaddr);
    if (segment.p_type != PT_LOAD) continue;
    if (!map_segment(file, segment, base)) return std::nullopt;
    has_header |= segment.p_offset == 0 && segment.p_vaddr == 0;
  }
  if (dynamic == nullptr || !has_header) return std::nullopt;
  Relocator(base, dynamic, import).run();
  return os::ElfImage(base);
}

}  // namespace gleaner::sampling
