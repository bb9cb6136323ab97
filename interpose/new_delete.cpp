// new and delete.
//
// The four that take std::nothrow are left to the C++ runtime, because they must catch. They call
// these. A program may replace only the basic forms, or only malloc, and expects the rest to go
// through its own. So each form calls the next more basic one by its exported name, as libstdc++'s
// do.
#include <dlfcn.h>

#include <cstdlib>
#include <new>

#include "interpose/export.h"
#include "lib/heap/allocator.h"

namespace heap = gleaner::heap;
using std::align_val_t;
using std::nothrow_t;

// This library's own definition, whatever the exported name has been bound to.
extern "C" [[gnu::visibility("hidden")]] void* gleaner_own_malloc(size_t) noexcept;

namespace {

bool malloc_is_ours() {
  auto* bound = malloc;
  asm("" : "+r"(bound));  // The compiler takes two names for two functions.
  return bound == gleaner_own_malloc;
}

// Only the C++ runtime can run the new-handler and throw, and we are not linked with it. Its own
// form of the operator tries malloc again, and then does both.
template <typename... Arguments>
[[gnu::noinline, gnu::cold]] void* from_runtime(const char* symbol, Arguments... arguments) {
  void* found = dlsym(RTLD_NEXT, symbol);
  for (const char* name : {"libstdc++.so.6", "libc++abi.so.1"}) {
    void* runtime = found == nullptr ? dlopen(name, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (runtime != nullptr) found = dlsym(runtime, symbol);
  }
  if (found == nullptr) abort();
  return reinterpret_cast<void* (*)(Arguments...)>(found)(arguments...);
}

[[gnu::noinline]] void* new_slowly(size_t size, gleaner::Address site) {
  void* block = heap::allocate_slowly(size, site);
  return block != nullptr ? block : from_runtime("_Znwm", size);
}

[[gnu::noinline]] void* new_from_other_malloc(size_t size) {
  void* block = malloc(std::max<size_t>(size, 1));
  return block != nullptr ? block : from_runtime("_Znwm", size);
}

}  // namespace

#pragma GCC visibility push(default)

void* operator new(size_t size) {
  if (!malloc_is_ours()) [[unlikely]]
    return new_from_other_malloc(size);
  return heap::allocate<new_slowly>(size);
}

void operator delete(void* block) noexcept {
  if (!malloc_is_ours()) [[unlikely]]
    return free(block);
  heap::deallocate(block);
}

void* operator new(size_t size, align_val_t alignment) {
  void* block = aligned_alloc(static_cast<size_t>(alignment), std::max<size_t>(size, 1));
  return block != nullptr ? block : from_runtime("_ZnwmSt11align_val_t", size, alignment);
}

// clang-format off
void* operator new[](size_t size)                        { return operator new(size); }
void* operator new[](size_t size, align_val_t alignment) { return operator new(size, alignment); }

void operator delete(void* block, align_val_t) noexcept                             { free(block); }
void operator delete(void* block, size_t) noexcept                                  { operator delete(block); }
void operator delete(void* block, const nothrow_t&) noexcept                        { operator delete(block); }
void operator delete(void* block, size_t, align_val_t alignment) noexcept           { operator delete(block, alignment); }
void operator delete(void* block, align_val_t alignment, const nothrow_t&) noexcept { operator delete(block, alignment); }
void operator delete[](void* block) noexcept                                        { operator delete(block); }
void operator delete[](void* block, size_t) noexcept                                { operator delete[](block); }
void operator delete[](void* block, const nothrow_t&) noexcept                      { operator delete[](block); }
void operator delete[](void* block, align_val_t alignment) noexcept                 { operator delete(block, alignment); }
void operator delete[](void* block, size_t, align_val_t alignment) noexcept         { operator delete[](block, alignment); }
void operator delete[](void* block, align_val_t alignment, const nothrow_t&) noexcept { operator delete[](block, alignment); }
// clang-format on

#pragma GCC visibility pop
