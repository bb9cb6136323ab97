// Finds the functions that we wrap, and keeps dlsym and RTLD_DEEPBIND from going round us.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>

#include "interpose/export.h"
#include "lib/os/elf_image.h"
#include "lib/os/memory.h"

namespace gleaner::interpose {
namespace {

struct Redirected {
  const Elf64_Sym* symbol;
  Address original;
};
// Room for every version of each function that we export.
constinit std::array<Redirected, 512> redirected{};
constinit std::atomic<std::size_t> redirected_count{0};

constinit std::atomic<Binding*> bindings_outside_libc{nullptr};
constinit os::Mutex changing_libc;

// The libraries that were loaded at start-up, glibc among them, never leave this list.
template <typename Visit>
void find_library_after_ours(Visit visit) {
  const Address ours = os::ElfImage::own().bias();
  bool after = false;
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (after && visit(os::SymbolTable(library->l_addr, library->l_ld))) return;
    after |= library->l_addr == ours;
  }
}

std::optional<os::ElfImage> find_libc() {
  std::optional<os::ElfImage> libc;
  find_library_after_ours([&](const os::SymbolTable& library) {
    if (library.default_definition("gnu_get_libc_version") != nullptr) {
      libc = os::ElfImage::around(library);
    }
    return libc.has_value();
  });
  return libc;
}

Address original_address(const os::SymbolTable& library, const Elf64_Sym& symbol) {
  const Address present = library.bias() + __atomic_load_n(&symbol.st_value, __ATOMIC_SEQ_CST);
  for (std::size_t index = 0; index < redirected_count; ++index) {
    if (redirected[index].symbol == &symbol) return redirected[index].original;
  }
  return present;
}

long missing() { return with_errno(-ENOSYS); }

enum class Reach { kNothing, kAllocator, kEverything };

bool is_allocator_function(std::string_view name) {
  // Plain "alloc" would match fallocate.
  constexpr std::array kParts{"malloc", "calloc", "realloc", "valloc",
                              "_alloc", "free",   "memalign"};
  return std::ranges::any_of(kParts,
                             [&](const char* part) { return name.find(part) != name.npos; });
}

bool names_glibc(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return std::ranges::any_of(std::array{"libc.so", "libpthread.so", "librt.so"},
                             [&](const char* start) { return path.find(start) == 0; });
}

// The library's table of symbols must be writable.
void redirect_definitions(const os::ElfImage& library, const char* name, Address ours) {
  library.for_each_definition(name, [&](Elf64_Sym& symbol) {
    if (redirected_count == redirected.size()) return;
    redirected[redirected_count] = {&symbol, library.bias() + symbol.st_value};
    ++redirected_count;
    __atomic_store_n(&symbol.st_value, ours - library.bias(), __ATOMIC_SEQ_CST);
  });
}

// The allocator's functions never call the next definition, so they are always safe to redirect.
// Another preload that wraps any other finds the next one in glibc's table, and must not be sent
// back to us.
void redirect(const os::ElfImage& libc, Reach done, Reach wanted) {
  os::ElfImage::own().for_each_export([&](const char* name, Address ours) {
    const bool chosen =
        is_allocator_function(name)
            ? done == Reach::kNothing
            : wanted == Reach::kEverything && libc.segment_at(find_next(name)) != nullptr;
    if (chosen) redirect_definitions(libc, name, ours);
  });
}

// One thread at a time.
void with_libc(FunctionRef<void(const os::ElfImage&)> change) {
  const os::Held held(changing_libc);
  if (const auto libc = find_libc()) change(*libc);
}

// Makes glibc's own symbol table name our functions, for those who look there first.
void redirect_libc_symbols(Reach wanted) {
  static constinit std::atomic<Reach> done{Reach::kNothing};
  if (done >= wanted) return;
  with_libc([&](const os::ElfImage& libc) {
    libc.write_to(libc.symbol_table(), [&] { redirect(libc, done, wanted); });
    done = std::max(done.load(), wanted);
  });
}

}  // namespace

Address Binding::bind(const char* name, Search search) {
  const Address found = search(name);
  if (!code_of_libc().contains(found) && name_.exchange(name) == nullptr) {
    search_ = search;
    next_ = bindings_outside_libc;
    while (!bindings_outside_libc.compare_exchange_weak(next_, this)) continue;
  }
  address_.set(found);
  return found;
}

void Binding::forget_unloaded() {
  if (bindings_outside_libc == nullptr) return;
  // No other thread unloads a library while this runs.
  const auto check_all = [](dl_phdr_info*, size_t, void*) {
    for (Binding* binding = bindings_outside_libc; binding != nullptr; binding = binding->next_) {
      if (binding->search_(binding->name_.get()) != binding->address_.get()) {
        binding->address_.set(0);
      }
    }
    return 1;
  };
  dl_iterate_phdr(check_all, nullptr);
}

Range code_of_libc() {
  const auto libc = find_libc();
  return libc ? libc->segment_with(PF_X) : Range{};
}

void symbols_after_fork() { changing_libc.reset(); }

Address find_next(const char* name) {
  auto found = reinterpret_cast<Address>(missing);
  find_library_after_ours([&](const os::SymbolTable& library) {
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

void replace_in_libc_table(const char* table, const char* function, Address replacement) {
  with_libc([&](const os::ElfImage& libc) {
    const Elf64_Sym* symbol = libc.default_definition(table);
    if (symbol == nullptr) return;
    const Range memory = Range::sized(libc.bias() + symbol->st_value, symbol->st_size);
    libc.write_to(memory, [&] {
      std::ranges::replace(
          std::span(pointer_to<Address>(memory.start), memory.size() / sizeof(Address)),
          find_next(function), replacement);
    });
  });
}

Address find_beside(const char* companion, const char* name) {
  Address found = 0;
  find_library_after_ours([&](const os::SymbolTable& library) {
    const Elf64_Sym* symbol = library.default_definition(name);
    if (symbol == nullptr || library.default_definition(companion) == nullptr) return false;
    found = original_address(library, *symbol);
    return true;
  });
  return found;
}

void replace_definition(const os::ElfImage& library, const char* name, Address replacement) {
  library.write_to(library.symbol_table(),
                   [&] { redirect_definitions(library, name, replacement); });
}

Address go_behind_wrapper(const char* name, const char* alias, Address replacement) {
  const Address original = find_beside(alias, name);
  if (original == 0 || original == find_next(name)) return 0;
  find_library_after_ours([&](const os::SymbolTable& library) {
    const Elf64_Sym* symbol = library.default_definition(name);
    if (symbol == nullptr || original_address(library, *symbol) != original) return false;
    replace_definition(os::ElfImage::around(library), name, replacement);
    return true;
  });
  return original;
}

Address find_in_cxx_runtime(const char* name) {
  const Address found = find_beside("__cxa_throw", name);
  return found != 0 ? found : find_beside("_ZSt17__throw_bad_allocv", name);
}

// dlopen searches the paths of whoever called it, so it must be jumped to and not called.
extern "C" [[gnu::used]] void* gleaner_choose_dlopen(const char* path, int flags) {
  // dlsym on any handle finds glibc's free, which is how ctypes and its like free our blocks.
  // They open glibc by name in order to call the rest of it.
  const bool goes_round_us = (flags & RTLD_DEEPBIND) != 0 || (path != nullptr && names_glibc(path));
  redirect_libc_symbols(goes_round_us ? Reach::kEverything : Reach::kAllocator);
  return reinterpret_cast<void*>(GLEANER_NEXT(dlopen));
}

}  // namespace gleaner::interpose

GLEANER_EXPORT_DETOUR(dlopen, gleaner_choose_dlopen);

GLEANER_EXPORT int dlclose(void* library) noexcept {
  const int result = GLEANER_NEXT(dlclose)(library);
  gleaner::interpose::Binding::forget_unloaded();
  return result;
}
