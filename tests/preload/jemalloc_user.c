/* A program linked with jemalloc, which mixes its own interface with the standard one. */
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (puts("failed: " #condition), exit(1)))

enum { kBlocks = 64 };

int main(void) {
  char* kept[kBlocks];
  for (size_t i = 0; i < kBlocks; ++i) {
    const size_t size = 1 + i * i * 20;
    char* block = mallocx(size, MALLOCX_ZERO | MALLOCX_ALIGN(64));
    CHECK(block != NULL && (size_t)block % 64 == 0 && block[size - 1] == 0);
    CHECK(sallocx(block, 0) >= size && malloc_usable_size(block) >= size);
    free(block);

    /* What nallocx promises is used to the last byte, as folly does. */
    block = malloc(size);
    CHECK(nallocx(size, 0) >= size && nallocx(size, 0) <= malloc_usable_size(block));
    CHECK(xallocx(block, size, 0, 0) >= size);
    sdallocx(block, size, 0);
    dallocx(malloc(size), 0);

    kept[i] = rallocx(strdup("kept"), size + 5, 0);
  }

  /* A table of zeros takes no memory until it is used. */
  enum { kTable = 128 << 20 };
  const char* table = mallocx(kTable, MALLOCX_ZERO | MALLOCX_ALIGN(64));
  long pages = 0;
  CHECK(table[kTable - 1] == 0 && fscanf(fopen("/proc/self/statm", "r"), "%*d %ld", &pages) == 1);
  CHECK(pages * getpagesize() < kTable);
  dallocx((void*)table, 0);

  /* An allocator may not know the name, but must then say so. */
  const char* version = NULL;
  size_t length = sizeof version;
  CHECK(mallctl("version", &version, &length, NULL, 0) != 0 || version != NULL);

  for (int round = 0; round < 100; ++round) {
    for (int i = 0; i < 100; ++i) memset(mallocx(2000, 0), 1, 2000);
    usleep(2000);
  }
  for (size_t i = 0; i < kBlocks; ++i) CHECK(strcmp(kept[i], "kept") == 0);
  return 0;
}
