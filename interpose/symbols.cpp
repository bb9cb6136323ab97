// Finds the functions that we wrap, and keeps RTLD_DEEPBIND from going round us.
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstring>

#include "interpose/export.h"
#include "lib/os/elf_image.h"
#include "lib/os/memory.h"

namespace gleaner::interpose {
namespace {

struct Redirected {
  const Elf64_Sym* symbol;
  Address original;
};
constinit std::array<Redirected, 512> redirected{};
constinit std::atomic<std::size_t> redirected_count{0};

// The libraries that were loaded at start-up, glibc among them, never leave this list.
template <typename Visit>
void find_library_after_ours(Visit visit) {
  const Address ours = os::ElfImage::own().bias();
  bool after = false;
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (after && library->l_addr != 0 && visit(os::ElfImage(library->l_addr))) return;
    after |= library->l_addr == ours;
  }
}

Address original_address(const os::ElfImage& library, const Elf64_Sym& symbol) {
  const Address present = library.bias() + __atomic_load_n(&symbol.st_value, __ATOMIC_SEQ_CST);
  for (std::size_t index = 0; index < redirected_count; ++index) {
    if (redirected[index].symbol == &symbol) return redirected[index].original;
  }
  return present;
}

long missing() { return with_errno(-ENOSYS); }

void redirect(const os::ElfImage& libc, Elf64_Sym& symbol, Address ours) {
  const Elf64_Phdr* segment = libc.segment_at(address_of(&symbol));
  if (segment == nullptr || redirected_count == redirected.size()) return;
  const int access = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0) |
                     ((segment->p_flags & PF_W) != 0 ? PROT_WRITE : 0);
  const Range page = Range::sized(address_of(&symbol), sizeof symbol).widened_to(kPageSize);
  if (!os::protect(page, access | PROT_WRITE)) return;
  redirected[redirected_count] = {&symbol, libc.bias() + symbol.st_value};
  ++redirected_count;
  __atomic_store_n(&symbol.st_value, ours - libc.bias(), __ATOMIC_SEQ_CST);
  os::protect(page, access);
}

// Another preload that wraps a function finds the next one in glibc's table, and must not be sent
// back to us. The allocator's functions never call the next one, so they are always safe.
bool calls_no_other_wrapper(const char* name, const os::ElfImage& libc) {
  const std::string_view words = name;
  for (const std::string_view part : {"alloc", "free", "memalign"}) {
    if (words.find(part) != std::string_view::npos) return true;
  }
  return libc.segment_at(find_next(name)) != nullptr;
}

}  // namespace

Address find_next(const char* name) {
  auto found = reinterpret_cast<Address>(missing);
  find_library_after_ours([&](const os::ElfImage& library) {
    const Elf64_Sym* symbol = library.default_definition(name);
    if (symbol == nullptr) return false;
    found = original_address(library, *symbol);
    if (ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC) {
      found = reinterpret_cast<Address (*)()>(found)();
    }
    return true;
  });
  return found;
}

void redirect_libc_symbols() {
  static constinit os::Mutex mutex;
  static constinit std::atomic<bool> done{false};
  if (done) return;
  const os::Held held(mutex);
  find_library_after_ours([](const os::ElfImage& libc) {
    if (done || libc.default_definition("gnu_get_libc_version") == nullptr) return done.load();
    os::ElfImage::own().for_each_export([&](const char* name, Address ours) {
      if (!calls_no_other_wrapper(name, libc)) return;
      libc.for_each_definition(name, [&](Elf64_Sym& symbol) { redirect(libc, symbol, ours); });
    });
    return true;
  });
  done = true;
}

// dlopen searches the paths of whoever called it, so it must be jumped to and not called.
extern "C" [[gnu::used]] void* gleaner_choose_dlopen(const char* /*path*/, int flags) {
  if ((flags & RTLD_DEEPBIND) != 0) redirect_libc_symbols();
  return reinterpret_cast<void*>(GLEANER_NEXT(dlopen));
}

}  // namespace gleaner::interpose

GLEANER_EXPORT_DETOUR(dlopen, gleaner_choose_dlopen);
