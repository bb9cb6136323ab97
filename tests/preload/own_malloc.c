/* An executable that defines malloc itself, which no preload can override. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kHeader = 16 };
static _Alignas(kHeader) char arena[1 << 20];
static size_t used;

void* malloc(size_t size) {
  if (size > sizeof arena / 2) return NULL;
  const size_t step = kHeader + (size + kHeader - 1) / kHeader * kHeader;
  const size_t start = __atomic_fetch_add(&used, step, __ATOMIC_RELAXED);
  if (start + step > sizeof arena) return NULL;
  memcpy(arena + start, &size, sizeof size);
  return arena + start + kHeader;
}

void free(void* block) { (void)block; }

void* calloc(size_t count, size_t size) { return malloc(count * size); }

void* realloc(void* block, size_t size) {
  char* moved = malloc(size);
  if (block == NULL || moved == NULL) return moved;
  size_t old_size = 0;
  memcpy(&old_size, (char*)block - kHeader, sizeof old_size);
  return memcpy(moved, block, old_size < size ? old_size : size);
}

int main(void) {
  char* text = strdup("from libc");
  /* This one it leaves to others, as such programs do. */
  char* aligned = aligned_alloc(64, 64);
  strcpy(aligned, "aligned");
  printf("%s %s %d\n", text, aligned, text >= arena && text < arena + sizeof arena);
  return 0;
}
