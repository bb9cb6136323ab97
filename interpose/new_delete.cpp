// The twenty forms of new and delete.
//
// A program may replace only the basic forms, or only malloc, and expects the rest to go through
// its own. So each form calls the next more basic one by its exported name, as libstdc++'s do.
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

// Whether the exported names lead here, so that a form may do the work of a more basic one. Until
// the library has been initialised, each takes the long way.
constinit bool malloc_is_ours = false;
constinit bool delete_is_ours = false;

template <typename Function>
bool are_one(Function* bound, Function* own) {
  asm("" : "+r"(bound));  // The compiler takes two names for two functions.
  return bound == own;
}

// Only the C++ runtime can run the new-handler, throw and catch, and we are not linked with it. Its
// own forms do that around calls to ours, or to malloc.
enum class Form : std::size_t {
  kPlain,
  kAligned,
  kNothrow,
  kNothrowArray,
  kNothrowAligned,
  kNothrowAlignedArray
};
constexpr std::array kSymbols{"_Znwm",
                              "_ZnwmSt11align_val_t",
                              "_ZnwmRKSt9nothrow_t",
                              "_ZnamRKSt9nothrow_t",
                              "_ZnwmSt11align_val_tRKSt9nothrow_t",
                              "_ZnamSt11align_val_tRKSt9nothrow_t"};

// For a program that uses new and has no runtime that we can find.
void* without_runtime(bool nothrow, size_t size, align_val_t alignment,
                      const nothrow_t* = nullptr) {
  if (!nothrow) abort();
  return aligned_alloc(static_cast<size_t>(alignment), std::max<size_t>(size, 1));
}
void* without_runtime(bool nothrow, size_t size, const nothrow_t* = nullptr) {
  return without_runtime(nothrow, size, align_val_t{heap::kMinAlignment});
}

template <Form kForm, typename... More>
[[gnu::noinline]] void* from_runtime(size_t size, More... more) {
  static constinit gleaner::interpose::Binding binding;
  const gleaner::Address form = binding.address(kSymbols[static_cast<std::size_t>(kForm)],
                                                gleaner::interpose::find_in_cxx_runtime);
  if (form == 0) return without_runtime(kForm >= Form::kNothrow, size, more...);
  return reinterpret_cast<void* (*)(size_t, More...)>(form)(size, more...);
}

[[gnu::noinline]] void* new_slowly(size_t size, gleaner::Address site) {
  void* block = heap::allocate_slowly(size, site);
  return block != nullptr ? block : from_runtime<Form::kPlain>(size);
}

[[gnu::noinline]] void* new_from_other_malloc(size_t size) {
  void* block = malloc(std::max<size_t>(size, 1));
  return block != nullptr ? block : from_runtime<Form::kPlain>(size);
}

}  // namespace

#pragma GCC visibility push(default)

GLEANER_HOT void* operator new(size_t size) {
  if (!malloc_is_ours) [[unlikely]]
    return new_from_other_malloc(size);
  return heap::allocate<new_slowly>(size);
}

GLEANER_HOT void operator delete(void* block) noexcept {
  if (!malloc_is_ours) [[unlikely]]
    return free(block);
  heap::deallocate(block);
}

extern "C" [[gnu::visibility("hidden"), gnu::alias("_ZdlPv")]] void gleaner_own_delete(
    void*) noexcept;

[[gnu::constructor]] static void look_at_bindings() {
  malloc_is_ours = are_one<void*(size_t) noexcept>(malloc, gleaner_own_malloc);
  delete_is_ours =
      malloc_is_ours && are_one<void(void*) noexcept>(operator delete, gleaner_own_delete);
}

// The form that compilers call, so it is spared the jump.
GLEANER_HOT void operator delete(void* block, size_t) noexcept {
  if (!delete_is_ours) [[unlikely]]
    return operator delete(block);
  heap::deallocate(block);
}

void* operator new(size_t size, align_val_t alignment) {
  void* block = aligned_alloc(static_cast<size_t>(alignment), std::max<size_t>(size, 1));
  return block != nullptr ? block : from_runtime<Form::kAligned>(size, alignment);
}

// clang-format off
void* operator new[](size_t size)                        { return operator new(size); }
void* operator new[](size_t size, align_val_t alignment) { return operator new(size, alignment); }

void* operator new(size_t size, const nothrow_t& tag) noexcept                          { return from_runtime<Form::kNothrow>(size, &tag); }
void* operator new[](size_t size, const nothrow_t& tag) noexcept                        { return from_runtime<Form::kNothrowArray>(size, &tag); }
void* operator new(size_t size, align_val_t alignment, const nothrow_t& tag) noexcept   { return from_runtime<Form::kNothrowAligned>(size, alignment, &tag); }
void* operator new[](size_t size, align_val_t alignment, const nothrow_t& tag) noexcept { return from_runtime<Form::kNothrowAlignedArray>(size, alignment, &tag); }

void operator delete(void* block, align_val_t) noexcept                             { free(block); }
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
