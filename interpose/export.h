// How a function is exported, and how a wrapper reaches the function that it replaces.
#pragma once

#include <cerrno>

#include "lib/base/address.h"
#include "lib/base/relaxed.h"

#define GLEANER_EXPORT extern "C" [[gnu::visibility("default")]]

// For the few functions that are called so often that the lines which they span count.
#define GLEANER_HOT [[gnu::aligned(64)]]

// The definition that the program would have been given without gleaner.
#define GLEANER_NEXT(name)                                      \
  ([] {                                                         \
    static constinit gleaner::interpose::Binding binding;       \
    return reinterpret_cast<decltype(&::name)>(                 \
        binding.address(#name, gleaner::interpose::find_next)); \
  }())

namespace gleaner::os {
class ElfImage;
}  // namespace gleaner::os

namespace gleaner::interpose {

// Remembers where a function of another library's is, for as long as that library stays.
class Binding {
 public:
  using Search = Address (*)(const char* name);

  Address address(const char* name, Search search) {
    if (const Address known = address_.get(); known != 0) [[likely]]
      return known;
    return bind(name, search);
  }

  // After dlclose: a plug-in may have taken liburing or a C++ runtime away with it.
  static void forget_unloaded();

 private:
  Address bind(const char* name, Search search);

  Relaxed<Address> address_;
  // Those that lead outside glibc are on a list. Whoever sets the name adds it there.
  Relaxed<const char*> name_;
  Search search_ = nullptr;
  Binding* next_ = nullptr;
};

// Like dlsym(RTLD_NEXT), but safe in a signal handler or before libc is ready, and it leaves
// dlerror() alone. A function that glibc is too old to have fails with ENOSYS.
Address find_next(const char* name);

// The first definition after ours in a library that also defines `companion`. 0 if none.
Address find_beside(const char* companion, const char* name);

// The definition in the library that throws exceptions, and not in another allocator. 0 if none.
Address find_in_cxx_runtime(const char* name);

Range code_of_libc();

// Puts `replacement` in the place of `function`, in one of glibc's tables of functions.
void replace_in_libc_table(const char* table, const char* function, Address replacement);

// At start-up: from now on the loader and dlsym find `replacement` in that library.
void replace_definition(const os::ElfImage& library, const char* name, Address replacement);

// At start-up: if a library after ours wraps this function of glibc's, it will find `replacement`
// as the next definition. Returns glibc's own, or 0 if there is no such library. glibc's is known
// by its `alias`: before 2.34 it may be in libpthread.
Address go_behind_wrapper(const char* name, const char* alias, Address replacement);

void symbols_after_fork();

// Turns a negated error number into libc's way of failing.
inline long with_errno(long result) {
  if (result >= 0) return result;
  errno = static_cast<int>(-result);
  return -1;
}

}  // namespace gleaner::interpose
