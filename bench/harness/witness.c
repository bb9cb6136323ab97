// Preloaded ahead of the allocator, this appends "malloc FILE" to $BENCH_RECORD from every program
// that starts: the file whose malloc it is bound to. The loader only warns about a preload that it
// cannot use, and some builds of allocators do not define malloc at all.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char* provider_of_malloc(void) {
  Dl_info place;
  const ElfW(Sym)* symbol = NULL;
  if (!dladdr1(dlsym(RTLD_DEFAULT, "malloc"), &place, (void**)&symbol, RTLD_DL_SYMENT)) return "?";
  if (symbol != NULL && symbol->st_shndx != SHN_UNDEF) return place.dli_fname;
  // That was the stub through which a fixed-address executable takes malloc's address.
  return dladdr(dlsym(RTLD_NEXT, "malloc"), &place) ? place.dli_fname : "?";
}

__attribute__((constructor)) static void testify(void) {
  const char* path = getenv("BENCH_RECORD");
  const int record = path == NULL ? -1 : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (record < 0) return;
  dprintf(record, "malloc %s\n", provider_of_malloc());
  close(record);
}
