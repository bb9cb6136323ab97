/* A program that is given tcmalloc or mimalloc, and mixes its functions with the standard ones. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))
#define EITHER(tcmalloc, mimalloc) (tc_malloc != NULL ? (tcmalloc) : (mimalloc))

#pragma weak tc_malloc
#pragma weak tc_realloc
#pragma weak tc_free
#pragma weak MallocExtension_GetAllocatedSize
#pragma weak mi_malloc
#pragma weak mi_realloc
#pragma weak mi_free
#pragma weak mi_usable_size
void *tc_malloc(size_t), *tc_realloc(void*, size_t), tc_free(void*);
void *mi_malloc(size_t), *mi_realloc(void*, size_t), mi_free(void*);
// NOLINTNEXTLINE(readability-identifier-naming): the name is tcmalloc's.
size_t MallocExtension_GetAllocatedSize(void*), mi_usable_size(void*);

int main(void) {
  enum { kSize = 4000 };
  void (*found_later)(void*) = dlsym(RTLD_DEFAULT, EITHER("tc_free", "mi_free"));
  for (int i = 0; i < 20000; ++i) {
    char* block = i % 2 == 0 ? malloc(100) : EITHER(tc_malloc, mi_malloc)(100);
    memset(block, 'x', 100);
    CHECK(EITHER(MallocExtension_GetAllocatedSize, mi_usable_size)(block) >= 100);
    block = EITHER(tc_realloc, mi_realloc)(block, kSize);
    CHECK(block[99] == 'x');
    memset(block, 'y', kSize);
    (i % 3 == 0 ? free : i % 3 == 1 ? found_later : EITHER(tc_free, mi_free))(block);
    free(memset(EITHER(tc_malloc, mi_malloc)(kSize), 'z', kSize));
  }
  return 0;
}
