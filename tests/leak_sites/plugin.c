#include <stdlib.h>

__attribute__((noinline)) static void LEAK(size_t size) {
  void* volatile block = malloc(size);
  block = NULL;  // NOLINT(clang-analyzer-unix.Malloc): the leak is the point.
  (void)block;
}

void leak(size_t size) { LEAK(size); }
