// A second preloaded library, which finds what it wraps in each of the usual ways.
#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

int wrapped_sleeps;

void* calloc(size_t count, size_t size) {
  static void* (*next)(size_t, size_t);
  if (next == NULL) next = dlsym(RTLD_NEXT, "calloc");
  return next(count, size);
}

int nanosleep(const struct timespec* time, struct timespec* remainder) {
  static int (*next)(const struct timespec*, struct timespec*);
  if (next == NULL) next = dlsym(dlopen("libc.so.6", RTLD_NOW), "nanosleep");
  ++wrapped_sleeps;
  return next(time, remainder);
}
