// Loses memory and frees twice, on gleaner. Then it waits for its input to end.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void* volatile latest;

int main(void) {
  void (*collect)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "gleaner_collect");
  if (collect == NULL) return 1;
  for (int index = 0; index < 1000; ++index) {
    latest = malloc(1000);  // at: lost
  }
  free(latest);
  // NOLINTNEXTLINE(clang-analyzer-unix.Malloc)
  free(latest);  // at: misuse
  collect();
  puts("ready");
  fflush(stdout);
  return getchar() == EOF ? 0 : 1;
}
